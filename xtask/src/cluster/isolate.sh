# Runs a command in namespaces of its own, where it can change nothing of the machine's but the folder
# of logs. The arguments are that folder, and the command.
set -eu

if [ $$ != 1 ]; then
    # The namespace sees only this cgroup, which is empty and has no limits.
    cgroup=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET)/thinwall-cluster-$$
    mkdir "$cgroup"
    trap 'find "$cgroup" -depth -type d -exec rmdir {} +' EXIT
    trap : HUP INT TERM
    (
        echo 0 > "$cgroup/cgroup.procs"
        exec unshare --pid --fork --kill-child --mount-proc --net --uts --ipc --cgroup sh "$0" "$@"
    )
    exit
fi

# As process 1, this shell reaps orphans, and its end kills every daemon and container.
trap 'exit 130' HUP INT TERM
logs=$1
shift
mount --bind "$logs" "$logs"
for folder in /run /var/lib /var/log /var/cache /usr/local/bin; do
    mount -t tmpfs -o mode=755 tmpfs $folder
done
mount -o remount,bind,ro /
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup

# Only the network's settings belong to the namespace.
mount --bind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
mkdir /run/proc /run/sysctl
mount -t proc proc /run/proc
mount --bind /run/proc/sys/net /proc/sys/net
umount /run/proc
# kubelet insists on writing these.
for name in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    cat /proc/sys/$name > /run/sysctl/${name##*/}
    mount --bind /run/sysctl/${name##*/} /proc/sys/$name
done
# The mounts are private copies, so this shares them only with the containers.
mount --make-rshared /

hostname node
ip link set lo up
ip address add 10.97.0.1/32 dev lo
HOME=/run TMPDIR=/run "$@" &
wait $!
