# shellcheck shell=bash
# Checks, each of which prints one line, and the conditions that they are made of.
passed=0 failed=0

# wait_for COMMAND...: repeats it until it succeeds. After $patience seconds it fails, with the last output.
wait_for() {
  local deadline=$((SECONDS + ${patience:-90})) output
  until output=$("$@" 2>&1); do
    [ $SECONDS -lt $deadline ] || { printf 'waited in vain for: %s\n%s\n' "$*" "$output" >&2; return 1; }
    sleep 0.5
  done
}

# check CLAIM COMMAND...
check() {
  local output
  if output=$("${@:2}" 2>&1); then
    echo "ok      $1" >&3
    passed=$((passed + 1))
  else
    printf 'FAILED  %s\n%s\n' "$1" "$(tail -n 40 <<<"$output" | cut -c -2000 | sed 's/^/        /')" >&3
    failed=$((failed + 1))
  fi
}

# eventually CLAIM COMMAND...
eventually() { check "$1" wait_for "${@:2}"; }

figure() { echo "figure  $1" >&3; }

# gives FILTER COMMAND...: the command succeeds, and this jq filter is true of its JSON.
gives() {
  local json
  json=$("${@:2}") || return
  jq --exit-status "$1" <<<"${json:?is empty}" >/dev/null || { printf 'not %s, in:\n%s\n' "$1" "$(jq -c . <<<"$json")"; return 1; }
}

# prints PATTERN COMMAND...: the command's output matches this regular expression, whatever its exit code.
prints() {
  local output
  output=$("${@:2}" 2>&1) || true
  grep --quiet --extended-regexp -- "$1" <<<"$output" || { printf 'no /%s/ in:\n%s\n' "$1" "$output"; return 1; }
}

# equals TEXT COMMAND...
equals() {
  local output
  output=$("${@:2}") || return
  [ "$output" = "$1" ] || { printf 'expected: %s\ngot: %s\n' "$1" "$output"; return 1; }
}
