# shellcheck shell=bash
# Installs what the dashboard's and the HTTP API's ignored tests run: Chromium, playwright-core and
# schemathesis. Source it.

export ROOKERY_TEST_PRODUCTS="${ROOKERY_TEST_PRODUCTS:-/var/tmp/rookery-products}"

(
  set -eu
  mkdir -p "$ROOKERY_TEST_PRODUCTS/browser"
  cd "$ROOKERY_TEST_PRODUCTS"

  missing=()
  command -v chromium >/dev/null || missing+=(chromium fonts-dejavu-core)
  command -v npm >/dev/null || missing+=(nodejs npm)
  python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
  if [ ${#missing[@]} -gt 0 ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
  fi

  # .ci/js/package.json has the same version, for its types.
  npm install --prefix browser --no-audit --no-fund --silent --save-exact playwright-core@1.64.1
  [ -x schemathesis/bin/pip ] || python3 -m venv schemathesis
  schemathesis/bin/pip install --quiet schemathesis==4.32.5
)
