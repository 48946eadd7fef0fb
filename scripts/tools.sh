# shellcheck shell=bash
# Installs pinned programs into .tools/. The other scripts source this from the repository's root.

tools=$PWD/.tools
# shellcheck disable=SC2034 # The tests and the benchmark share this pin.
copilot=@github/copilot@1.0.102

# from_conda DIRECTORY PACKAGE... installs from conda-forge into .tools/DIRECTORY, and adds its bin directory to PATH.
from_conda() {
  local directory=$tools/$1
  shift
  if [[ $(cat "$directory/.pinned" 2>/dev/null) != "$*" ]]; then
    if ! command -v micromamba >/dev/null; then
      echo "${0##*/}: install micromamba, which fetches $*." >&2
      exit 1
    fi
    rm -rf "$directory"
    micromamba create --yes --quiet --prefix "$directory" --override-channels --channel conda-forge "$@" || {
      echo "${0##*/}: micromamba could not install $*." >&2
      exit 1
    }
    echo "$*" >"$directory/.pinned"
  fi
  PATH=$directory/bin:$PATH
}

# Puts Node.js 26 or later on PATH, fetching it only if the machine's is older.
ensure_node() {
  PATH=$tools/node/bin:$PATH
  node -e 'process.exit(parseInt(process.versions.node) >= 26 ? 0 : 1)' 2>/dev/null ||
    from_conda node nodejs=26
}

# from_npm DIRECTORY NAME@VERSION... installs into .tools/DIRECTORY, unless those versions are already installed.
from_npm() {
  local directory=$tools/$1 package version
  shift
  ensure_node
  for package in "$@"; do
    version=$(node -p 'require(process.argv[1]).version' \
      "$directory/node_modules/${package%@*}/package.json" 2>/dev/null) || version=
    if [[ $version != "${package##*@}" ]]; then
      mkdir -p "$directory"
      npm install --prefix "$directory" --save-exact --no-audit --no-fund "$@"
      return
    fi
  done
}
