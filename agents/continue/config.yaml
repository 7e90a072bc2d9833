name: Trips
version: 1.0.0
schema: v1
models:
  - name: Claude
    provider: anthropic
    model: claude-fable-5-1
    apiBase: https://api.example.test/v1/
    apiKey: any
