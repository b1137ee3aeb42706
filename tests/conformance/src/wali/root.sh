# What bash.wasm must print in a root of its own, as native bash does in a copy. It has only builtins.
top=$(pwd -P)
where() { local path=$(pwd "$1"); echo "${path#"${top%/}"}"; }
show() { while IFS= read -r line; do echo "$1: $line"; done <"$1"; }

# Directories and links
cd work/link || exit
where -P
cd -P ../../bin/../work
where -P
echo * */*
[[ -L link && -d link && -f link/old && -x tool && ! -e absent && notes -ef link ]]
echo "tests $?"

# Changes
echo three >>link/old
echo new >notes/new
(echo from a child >>notes/new)
exec 7<>notes/old
read -r -u 7 first
echo TWO >&7
exec 7>&-
show notes/old
show notes/new
echo link/*
(set -C; echo again >notes/old) 2>/dev/null
echo "clobber $? $first"
: >notes/old
[[ -s notes/old ]]
echo "emptied $?"

# Programs, devices and descriptors
./tool a b | { read -r line; echo "<$line>"; }
(cd notes; ../tool c)
echo lost >/dev/full 2>/dev/null
echo "full $?"
read -r line < <(echo substituted)
echo "$line" >/dev/stdout
show /dev/fd/5 5<notes/new
show /dev/stdin <<<"a here-string"
printf -v long '%70000s' end
read -r line <<<"$long"
echo "$line"
exit 42
