#!/usr/bin/env bash
# Installs prefixkeep with a Python of its own, bubblewrap and libfaketime. The argument is the folder to use.
set -euo pipefail
prefix=$1
source=$(cd "$(dirname "$0")/.." && pwd)

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# Ubuntu's own bubblewrap is too old for overlays.
micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
  'python=3.12' pip 'bubblewrap=0.11.*'
"$prefix/bin/python" -I -m pip install --quiet --constraint "$source/constraints.txt" "$source"

# Only this folder goes on the PATH, so that the agent keeps its own Python.
mkdir -p "$prefix/tools"
ln -sf "$prefix/bin/bwrap" "$prefix/tools/bwrap"

if ! command -v faketime >/dev/null; then
  as_root apt-get update -q
  as_root apt-get install -y -q faketime
fi

# Ubuntu 24.04 denies bubblewrap its user namespace. A runner that outlives the job is not ours to change.
if [ "${RUNNER_ENVIRONMENT:-}" = github-hosted ]; then
  as_root sysctl --ignore --write kernel.apparmor_restrict_unprivileged_userns=0 ||
    echo "::warning::User namespaces may be restricted here. The report says whether the agent was confined."
fi
