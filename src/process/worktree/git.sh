# shellcheck shell=bash
# The runtime's own git work: `git.sh FUNCTION ARGUMENT...`. Each function can be run again
# after a crash at any point in it.
set -eu

# Hooks and monitors are programs that an agent could have planted, and signing needs a person.
git() {
  command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c commit.gpgSign=false \
    -c maintenance.auto=false -c gc.auto=0 -c core.packedRefsTimeout=10000 \
    -c core.fsync=committed,reference "$@"
}

exists() { git rev-parse --quiet --verify "$1^{commit}" >/dev/null; }

identify() {
  if ! git -c user.useConfigOnly=true var GIT_AUTHOR_IDENT >/dev/null 2>&1 ||
    ! git -c user.useConfigOnly=true var GIT_COMMITTER_IDENT >/dev/null 2>&1; then
    export GIT_AUTHOR_NAME=Rookery GIT_AUTHOR_EMAIL=rookery@localhost
    export GIT_COMMITTER_NAME=Rookery GIT_COMMITTER_EMAIL=rookery@localhost
  fi
}

head() { git rev-parse --verify HEAD; }

# BRANCH FOLDER START: registers an empty worktree. Until it is settled, refs/starts/BRANCH
# marks the start of a new branch.
add() {
  if ! exists "refs/heads/$1"; then
    exists "$3" || { echo "The repository has no commit yet. Make one first."; exit 1; }
    git update-ref "refs/starts/$1" "$3"
    git update-ref "refs/heads/$1" "$3"
  fi
  git worktree add --quiet --no-checkout "$2" "$1"
}

fill() { git reset --quiet --hard --no-recurse-submodules; }

# BRANCH MESSAGE LIST: puts all of this worktree's work on the branch, wherever the agent left
# HEAD. That includes the files that LIST names, even if git ignores them.
# Prints the repositories inside it, whose work a commit cannot hold.
# shellcheck disable=SC2046,SC2086 # Lists of commits are meant to be split.
save() {
  identify
  git add --all
  [ ! -e "$3" ] || while IFS= read -r -d '' path; do
    [ ! -f "$path" ] || printf '%s\0' "$path"
  done <"$3" | git update-index --add -z --stdin
  tree=$(git write-tree)
  tips=$(git merge-base --independent $(git rev-parse --revs-only HEAD "refs/heads/$1" --))
  commit=$tips
  if [ "$(git rev-parse --quiet --verify "$tips^{tree}")" != "$tree" ]; then
    commit=$(git commit-tree $(printf -- '-p %s ' $tips) -m "$2" "$tree")
  fi
  git update-ref "refs/heads/$1" "$commit"
  git ls-files --stage -z | tr '\0' '\n' | grep '^160000' | cut -f 2- | while read -r path; do
    [ ! -e "$path/.git" ] || echo "nested: $path"
  done
}

# BRANCH: deletes it if it is new and has gained no commit, or else says that it holds work.
# HEAD is no guide to that, since the user may have checked out this branch or any other.
settle() {
  if exists "refs/starts/$1" && exists "refs/heads/$1" &&
    git merge-base --is-ancestor "refs/heads/$1" "refs/starts/$1"; then
    git update-ref -d "refs/heads/$1" || return 0
  fi
  git update-ref -d "refs/starts/$1" || true
  ! exists "refs/heads/$1" || echo "holds work"
}

# MESSAGE PRIVATE...: commits every change under this folder, except in the private paths.
commit() {
  identify
  message=$1
  shift
  paths=(.)
  for path do
    git check-ignore --quiet -- "$path" || paths+=(":(exclude,literal)$path")
  done
  git add --all -- "${paths[@]}"
  git diff --cached --quiet && return
  git commit --quiet -m "$message"
  echo "committed"
}

"$@"
