# What bash.wasm must print as native bash does. It signals only itself and its own jobs.
trap 'echo "exit trap, status $?"' EXIT

# Pipelines
printf '%s\n' pear apple fig | sort | tr a-z A-Z | while read -r fruit; do echo "<$fruit>"; done
true | (exit 3) | false
echo "${PIPESTATUS[*]}"
yes | head -n 2
echo "${PIPESTATUS[*]}"

# Subshells
name=outer
(name=inner; echo "$name $BASH_SUBSHELL")
echo "$name $(echo "$(echo nested)"; exit 5)"
cat <(echo substituted)
total=0
for n in {1..50}; do total=$((total + $(echo "$n"))); done
echo "$total"

# Functions
descend() {
    if (($1 == 0)); then echo "depth ${#FUNCNAME[@]}"; return 7; fi
    descend $(($1 - 1))
}
descend 1000
echo "returned $?"

# Traps
trap 'echo caught USR1' USR1
kill -USR1 $$
trap 'done=1' USR2
(sleep 0.1; kill -USR2 $$) &
until [[ $done ]]; do :; done
wait
trap 'echo "error trap, line $LINENO"' ERR
false
trap - ERR

# Here-documents
cat <<END
	$name $((6 * 7))
END
cat <<-'END'
	$name stays
	END
read -r first rest <<<"here is a string"
echo "$rest, $first"

# Background jobs
(sleep 0.1; exit 9) &
wait $!
echo "job $?"
sleep 60 &
sleep 0.1
kill $!
wait $!
echo "killed $?"
read -r -t 0.05 < <(sleep 0.5)
echo "timed out $?"

# Errors
no-such-command
echo "missing $?"
./script.sh
echo "not executable $?"
cat <absent
echo "redirection $?"
eval 'if then'
echo "syntax $?"
echo $((1 / 0))
echo "division $?"
(set -e; false; echo unreachable)
echo "errexit $?"
(: "${unset_name:?}")
echo "unset $?"
exit 42
