name: Run an agent in berm
description: >-
  Runs an agent on the checkout in a sandbox, checks its patch in a fresh one, and publishes the
  patch, the report and the scan.

inputs:
  command:
    description: >-
      The agent, such as "claude -p". One line is split at spaces, and several lines are one
      argument each. No shell reads it.
    required: true
  prompt:
    description: The command's last argument, exactly as it is.
    default: ""
  policy:
    description: The text of a policy for the agent's sandbox.
    default: ""
  check:
    description: A shell command that validates the patched checkout, in a fresh sandbox.
    default: ""
  check-policy:
    description: The text of a policy for that sandbox.
    default: ""
  time:
    description: The time limit of each sandbox.
    default: 30m
  directory:
    description: The git checkout, relative to the job's workspace.
    default: .
  berm:
    description: The path of a berm to use. Without it, one on PATH, or else one that is built.
    default: ""
  artifact:
    description: The name of the artifact. If it is empty, nothing is uploaded.
    default: berm

outputs:
  status:
    description: The agent's exit status.
    value: ${{ steps.run.outputs.status }}
  check:
    description: passed, failed or skipped.
    value: ${{ steps.run.outputs.check }}
  files:
    description: How many files the patch changes.
    value: ${{ steps.run.outputs.files }}
  protected:
    description: How many of those would run outside a sandbox later, such as workflows.
    value: ${{ steps.run.outputs.protected }}
  findings:
    description: How many findings the scan has.
    value: ${{ steps.run.outputs.findings }}
  patch:
    description: The path of the patch.
    value: ${{ steps.run.outputs.patch }}
  report:
    description: The path of the HTML report.
    value: ${{ steps.run.outputs.report }}
  sarif:
    description: The path of the scan.
    value: ${{ steps.run.outputs.sarif }}
  results:
    description: The directory that has those three and the logs.
    value: ${{ steps.run.outputs.results }}

# Inputs reach the script only as variables, so that none of them is ever read as shell.
runs:
  using: composite
  steps:
    - id: install
      shell: bash
      run: '"$GITHUB_ACTION_PATH/berm-action" install'
      env:
        INPUT_BERM: ${{ inputs.berm }}
    - id: run
      shell: bash
      run: '"$GITHUB_ACTION_PATH/berm-action" run'
      env:
        INPUT_BERM: ${{ steps.install.outputs.berm }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_PROMPT: ${{ inputs.prompt }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_CHECK: ${{ inputs.check }}
        INPUT_CHECK_POLICY: ${{ inputs.check-policy }}
        INPUT_TIME: ${{ inputs.time }}
        INPUT_DIRECTORY: ${{ inputs.directory }}
    - if: ${{ always() && steps.run.outputs.results != '' && inputs.artifact != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.run.outputs.results }}
