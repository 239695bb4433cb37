"""Small Python packages for a job to stage, and the flags that stage them."""

import zipfile
from pathlib import Path


def wheel(folder, name, source):
    path = Path(folder, f"{name}-1.0-py3-none-any.whl")
    info = f"{name}-1.0.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in {
            f"{name}.py": source,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/RECORD": "",
        }.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    return path


def all_three_kinds(folder, edition):
    """Stages the modules ``required``, ``extra`` and ``project``. Each has a ``NAME``."""
    cache, project = folder / "requirements-cache", folder / "project"
    for made in (cache, project):
        made.mkdir(exist_ok=True)
    wheel(cache, "required", "NAME = 'required'")
    (folder / "requirements.txt").write_bytes(b"# Saved on Windows\r\nrequired==1.0\r\n")
    (project / "project.py").write_text(f"NAME = 'project {edition}'")
    (project / "setup.py").write_text(
        "import setuptools\nsetuptools.setup(name='project', version='1.0', py_modules=['project'])"
    )
    return [
        f"--requirements_file={folder}/requirements.txt",
        f"--requirements_cache={cache}",
        f"--extra_package={wheel(folder, 'extra', 'NAME = __name__')}",
        f"--setup_file={project}/setup.py",
    ]
