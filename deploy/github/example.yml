# Copy this to .github/workflows/agent.yml. It needs the secret ANTHROPIC_API_KEY, and the variables
# BERM_REPOSITORY and BERM_COMMIT, which say where berm's source is.
name: agent

on:
  pull_request:
    types: [labeled]

permissions:
  contents: read

jobs:
  agent:
    if: github.event.label.name == 'agent'
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    permissions:
      contents: read
      security-events: write
    steps:
      # Side by side, so that the pull request cannot replace the action.
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          path: project
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.BERM_REPOSITORY }}
          ref: ${{ vars.BERM_COMMIT }}
          path: berm
          persist-credentials: false
      - run: npm install --global @anthropic-ai/claude-code

      - id: agent
        uses: ./berm/deploy/github
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          directory: project
          command: claude --dangerously-skip-permissions -p
          prompt: |
            Make the tests pass. The pull request's title is:
            ${{ github.event.pull_request.title }}
          check: npm ci && npm test
          check-policy: |
            network: {allow: ["@npm"]}

      - if: ${{ !cancelled() && steps.agent.outputs.sarif != '' }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ steps.agent.outputs.sarif }}
          checkout_path: ${{ github.workspace }}/project
          category: berm
