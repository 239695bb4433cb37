"""Stands for a library that only the container has."""


def translate(word: str) -> str:
    return f"{word[1:]}{word[:1]}ay"
