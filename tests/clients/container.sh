# shellcheck shell=bash
# The Containerfile, the pod and docs/guide/container.md, with no container engine. Their own steps and commands run
# as their own users, with every path of theirs moved into a scratch folder. No mount keeps the two containers apart.
# shellcheck source=../support/tap.sh
source "$(dirname "$0")/../support/tap.sh"
need make openssl pkill setpriv dpkg-query readelf
need_plain_module
((EUID == 0)) || skip_all "only root can be other users"
/usr/bin/python3 -c 'import yaml' || skip_all "PyYAML is not installed"

build=$(realpath "${TEST_MODULE%/*}/..")
prefix=$(sed -n 's/^prefix = //p' "$build/Makefile")
root=$scratch/root
chmod a+x "$scratch"

# Rewrites the paths in its input. What is staged lies under the prefix that this build was given.
moved() {
    sed -E "s,(^|[ =])(/(src|stage|usr/local|var/lib|run)\b),\1$root\2,g; s,/stage/usr/local,/stage$prefix,g"
}

# words JSON: the members of a list, one to a line.
words() {
    /usr/bin/python3 -c 'import json, sys; print(*json.loads(sys.argv[1]), sep="\n")' "$1"
}

# Leaves what an image would record in image/. The existing build stands for the step that compiles.
the_containerfile_builds() {
    local instruction rest paths
    umask 022
    mkdir -p image "$root"
    while read -r instruction rest; do
        read -ra paths <<<"${rest#--from=build }"
        case "$instruction $rest" in
        'ARG '* | 'FROM '* | 'RUN ldconfig') ;;
        'COPY . '*) install -D -t "${paths[1]}" "$top/bootstrap" ;;
        'COPY --from=build '*) install -D -t "${paths[-1]}" "${paths[@]:0:${#paths[@]}-1}" ;;
        'RUN '*'/bootstrap demo') ln -s "$build" "${paths[0]%/*}/build" ;;
        'RUN apt-get '*) grep -oP ' \Klib\S+' <<<"$rest" >image/packages ;;
        'RUN '*) MAKEFLAGS='' sh -c "$rest" </dev/null ;;
        'USER '*) tr : '\n' <<<"$rest" >image/user ;;
        'ENV '*) printf '%s\n' "${paths[@]}" >>image/env ;;
        'HEALTHCHECK '*) words "${rest#* CMD }" >image/health ;;
        'CMD '*) words "$rest" >image/command ;;
        *) false ;;
        esac
    done < <(sed -E '/^(#|$)/d; :join; /\\$/ { N; s/\\\n//; b join }' "$top/packaging/container/Containerfile" | moved)
}

the_image_has_a_package_for_each_library() {
    local libraries
    readelf -d "$root"/usr/local/{bin,lib}/* | grep -oP 'NEEDED.*\[\K[^]]+' | sort -u >libraries
    grep libcrypto libraries
    mapfile -t libraries < <(grep -vx libgpuhsm.so libraries)
    dpkg-query --search "${libraries[@]/#/*/}" | sed -nE 's,(t64)?:.*/, ,p' >owners
    awk 'NR == FNR { has[$1]; next } $1 in has || $1 == "libc6" { print $2 }' image/packages owners | sort -u >covered
    printf '%s\n' "${libraries[@]}" | diff - covered
}

# Leaves each container's settings in a folder of its name, over those of the image.
the_pod_is_consistent() {
    cp -r image gpuhsmd
    cp -r image app
    moved <"$top/packaging/container/pod.yaml" >pod.yaml
    /usr/bin/python3 - <<'END'
import os, yaml

def save(path, lines, mode="w"):
    with open(path, mode) as file:
        print(*lines, sep="\n", file=file)

claim, pod = yaml.safe_load_all(open("pod.yaml"))
(daemon,), (app,) = pod["spec"]["initContainers"], pod["spec"]["containers"]
volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
mounts = {c["name"]: {m["name"]: m["mountPath"] for m in c["volumeMounts"]} for c in (daemon, app)}
image = dict(line.strip().split("=") for line in open("image/env"))

assert volumes["store"]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
assert mounts["gpuhsmd"] == {"store": image["GPUHSM_STORE"], "socket": os.path.dirname(image["GPUHSM_SOCKET"])}
assert set(mounts["app"]) == {"socket", "pin"} and mounts["app"]["socket"] == mounts["gpuhsmd"]["socket"]
assert "emptyDir" in volumes["socket"] and all(mount["readOnly"] for mount in app["volumeMounts"])
assert daemon["restartPolicy"] == "Always"
for probe in "startupProbe", "livenessProbe":
    assert daemon[probe]["exec"]["command"] == open("image/health").read().split()

for container in daemon, app:
    save(container["name"] + "/env", (f"{e['name']}={e['value']}" for e in container["env"]), "a")
save("app/user", (app["securityContext"][key] for key in ("runAsUser", "runAsGroup")))
save("group", [pod["spec"]["securityContext"]["fsGroup"]])
secret = volumes["pin"]["secret"]
save("secret", [secret["secretName"], f"{secret['defaultMode']:o}", mounts["app"]["pin"]])
END
    refuses grep PIN= gpuhsmd/env app/env
}

# enter CONTAINER COMMAND...: replaces this shell.
enter() {
    local user variables
    mapfile -t user <"$scratch/$1/user"
    mapfile -t variables <"$scratch/$1/env"
    cd "$root"
    exec setpriv --reuid "${user[0]}" --regid "${user[1]}" --groups "$(<"$scratch/group")" --no-new-privs \
        env -i PATH="$root/usr/local/bin:/usr/bin:/bin" LD_LIBRARY_PATH="$root/usr/local/lib" "${variables[@]}" "${@:2}"
}

inside() (
    enter "$@"
)

is_healthy() {
    local command
    mapfile -t command <"$scratch/image/health"
    inside gpuhsmd "${command[@]}"
}

# A mock of what the guide asks of a cluster. With -it, two variables stand in for the user at the prompts.
kubectl() {
    local command secret
    case $* in
    'create secret generic '*' --from-file '*)
        mapfile -t secret <"$scratch/secret"
        [[ $4 == "${secret[0]}" ]]
        install -D -g "$(<"$scratch/group")" -m "${secret[1]}" -t "${secret[2]}" "$6"
        ;;
    'apply -f '*)
        cmp "$3" "$top/packaging/container/pod.yaml"
        mapfile -t command <"$scratch/gpuhsmd/command"
        enter gpuhsmd "${command[@]}" 2>"$scratch/log" &
        ;;
    'wait '*' pod/signer') eventually is_healthy ;;
    'exec -it signer -c '*) inside "$5" GPUHSM_PIN="$(<~/pin.txt)" GPUHSM_SO_PIN="$SO_PIN" "${@:7}" ;;
    'exec signer -c '*)
        mapfile -t command < <(printf '%s\n' "${@:6}" | moved)
        inside "$4" "${command[@]}"
        ;;
    *) false ;;
    esac
}

the_guide_works() {
    trap stop_jobs EXIT
    refuses is_healthy
    guide_commands container.md >commands
    cd "$top"
    # shellcheck source=/dev/null
    HOME=$scratch source "$scratch/commands"
    cd "$scratch"
    grep '"call":"C_Login","ok":true.*"uid":10002' log
    [[ $(stat -c %u "$root/var/lib/gpuhsm/store.db") == 10001 ]]

    refuses inside app gpuhsm delete --pin-file "$root/run/secrets/gpuhsm/pin.txt" --yes www
    grep '"call":"C_DestroyObject","ok":false' log
    refuses inside app cat "$root/var/lib/gpuhsm/store.db"
    kill %%
    wait %%
    refuses is_healthy
}

# The kernel drops a signal to process 1 unless it is handled. The daemon is held at its start by a FIFO, and acts
# there as it does on a second signal.
process_1_can_be_ended_at_once() {
    local status=0
    mkfifo settings
    unshare --pid --kill-child "$build/gpuhsmd" --conf settings &
    exec 3>settings
    pkill -TERM --parent $!
    exec 3>&-
    wait $! || status=$?
    ((status == 128 + 15))
}

check the_containerfile_builds
check the_image_has_a_package_for_each_library
check the_pod_is_consistent
check the_guide_works
if unshare --pid --fork true; then
    check process_1_can_be_ended_at_once
else
    echo "ok $((++cases)) - process_1_can_be_ended_at_once # SKIP no PID namespace can be made here"
fi
finish
