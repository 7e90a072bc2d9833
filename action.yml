name: prefixkeep
description: Find the edits that invalidate Claude's preserved thinking, without an API key.

inputs:
  command:
    description: The shell command that starts your agent. Install its dependencies in an earlier step.
    required: true
  options:
    description: Further options of `prefixkeep run`, such as `--baseline prefixkeep-baseline.json`.
    default: ""
  working-directory:
    description: Where the command runs.
    default: .
  sarif:
    description: The SARIF file to write, from the working directory. An existing one is replaced.
    default: prefixkeep.sarif
  show-content:
    description: With `true`, the SARIF file, the job summary and the report in the log quote your prompts.
    default: "false"

runs:
  using: composite
  steps:
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    - name: Install prefixkeep
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/install.sh" "$RUNNER_TEMP/prefixkeep"
    - name: Explore
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      # Inputs travel in the environment, so that none becomes part of this step's script.
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_SARIF: ${{ inputs.sarif }}
        INPUT_SHOW_CONTENT: ${{ inputs.show-content }}
      run: |
        export PATH="$RUNNER_TEMP/prefixkeep/tools:$PATH"
        exec "$RUNNER_TEMP/prefixkeep/bin/python" -I "$GITHUB_ACTION_PATH/action/explore.py"
