"""The Java, Go and TypeScript SDKs, and pipelines that mix languages."""
