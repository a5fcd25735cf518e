#!/bin/sh
# Starts the Python that suits this machine's CPU.
# Spark talks to Python over stdin and stdout, so nothing here may touch either.

# Defined for each job, in place of the marked line:
#   choose CPU        sets root, interpreter and the rest for that CPU, or returns 1
#   export_variables  the task's env_vars, exactly as given
#   restore_argument  sets argument to the text that a stand-in stands for
base=$PWD shipped='' root='' interpreter='' modules='' libstdcxx='' certificates='' activation=''
restore_arguments='' argument='' one_attempt=''
# @job@

fail() {
    echo "select_python.sh: $*" >&2
    exit 127
}

# For an archive that could not be examined before the job was submitted.
discover() {
    for candidate in "$root/$cpu" "$root" "$root"/* "$root"/*/*; do
        for name in bin/python3 bin/python; do
            if [ -f "$candidate/$name" ]; then
                root=$candidate interpreter=$name
                libstdcxx=lib/libstdc++.so.6 certificates=ssl/cacert.pem
                for script in "$root"/etc/conda/activate.d/*.sh; do
                    # shellcheck disable=SC2016
                    [ -f "$script" ] && activation='for s in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$s"; done'
                done
                return
            fi
        done
    done
    fail "$root on $(uname -n) has no bin/python3 or bin/python. Pack the whole environment."
}

# YARN does not count a lost node or a preemption against the attempts that it was allowed.
attempt=${CONTAINER_ID%_*}
if [ -n "$one_attempt" ] && [ -n "$attempt" ] && [ "${attempt##*_}" != 01 ]; then
    fail "YARN lost the job's first driver, to a preemption or with its node, and the job may not run twice." \
        "Give the task retries, or raise spark.yarn.maxAppAttempts in conf."
fi

cpu=$(uname -m)
choose "$cpu" || fail "$(uname -n) is $cpu, and this job has no environment for it (shipped: $shipped)." \
    "Add one for $cpu to envs or the connection, or keep the job off this CPU with node_label."
case $root in /*) ;; *) root=$base/$root ;; esac
[ -n "$interpreter" ] || discover

unset PYTHONHOME PYTHONUSERBASE PYTHONEXECUTABLE
export PYTHONNOUSERSITE=1 CONDA_PREFIX="$root" PATH="$root/bin${PATH:+:$PATH}"
if [ -n "$modules" ]; then
    export PYTHONPATH="$modules${PYTHONPATH:+:$PYTHONPATH}"
fi
if [ -n "$certificates" ] && [ -f "$root/$certificates" ]; then
    export SSL_CERT_FILE="${SSL_CERT_FILE:-$root/$certificates}"
fi

if [ -n "$restore_arguments" ]; then
    for argument; do
        shift
        restore_argument
        set -- "$@" "$argument"
    done
fi

if [ -n "$activation" ]; then
    # Packages write their activation scripts for bash. Only the variables that they export come back.
    shell=$(command -v bash || echo /bin/sh)
    eval "$("$shell" -c "{ $activation
} </dev/null >&2; exec /bin/sh -c 'export -p'" </dev/null)"
fi
export_variables

# The loader splits this list at spaces and colons.
case $root in *[\ :]*) libstdcxx='' ;; esac
if [ -n "$libstdcxx" ] && [ -f "$root/$libstdcxx" ]; then
    export LD_PRELOAD="$root/$libstdcxx${LD_PRELOAD:+:$LD_PRELOAD}"
fi
exec "$root/$interpreter" "$@"
