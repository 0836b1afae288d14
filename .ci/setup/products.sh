# shellcheck shell=bash
# Installs the agent products and protocol clients that the ignored tests run, about 1.5 GB.
# Source it. docs/providers.md names the same versions.

export ROOKERY_TEST_PRODUCTS="${ROOKERY_TEST_PRODUCTS:-/var/tmp/rookery-products}"

(
  set -eu
  mkdir -p "$ROOKERY_TEST_PRODUCTS"
  cd "$ROOKERY_TEST_PRODUCTS"

  # Codex confines its commands with bubblewrap.
  missing=
  command -v npm >/dev/null || missing="$missing nodejs npm"
  command -v bwrap >/dev/null || missing="$missing bubblewrap"
  command -v git >/dev/null || missing="$missing git"
  python3 -c 'import ensurepip' 2>/dev/null || missing="$missing python3-venv"
  if [ -n "$missing" ]; then
    apt-get update -qq
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
  fi

  set -- \
    @agentclientprotocol/sdk@2.14.0 \
    @anthropic-ai/claude-code@2.1.358 \
    @google/gemini-cli@0.72.0 \
    @modelcontextprotocol/server-everything@2026.8.31 \
    @openai/codex@0.177.4 \
    opencode-ai@1.19.5
  for package do
    grep -qs "\"version\": \"${package##*@}\"" "node_modules/${package%@*}/package.json" ||
      npm install --prefix . --save-exact --ignore-scripts --no-audit --no-fund "$@"
  done

  [ -x venv/bin/pip ] || python3 -m venv venv
  venv/bin/pip install --quiet --disable-pip-version-check deepseek-harness-sdk==0.2.1rc2
)
