#!/bin/sh
# Starts the Python that suits this machine's CPU.
# Spark talks to Python over stdin and stdout, so nothing here may touch either.

# Defined for each job, in place of the marked line:
#   choose CPU        sets root, interpreter and the rest for that CPU, or returns 1
#   export_variables  the task's env_vars, exactly as given
#   export_loader_variables  those among them that we add to
#   restore_argument  sets argument to the text that a stand-in stands for
base=$PWD shipped='' root='' interpreter='' layer='' modules='' libstdcxx='' certificates='' activation=''
restore_arguments='' argument='' one_attempt='' in_container='' python='' cpu_files='' hooks='' last_path=''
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
    fail "$root on $(uname -n) has no bin/python3 or bin/python. Pack the whole environment," \
        "or build it with --self-contained."
}

# YARN does not count a lost node or a preemption against the attempts that it was allowed.
attempt=${CONTAINER_ID%_*}
if [ -n "$one_attempt" ] && [ -n "$attempt" ] && [ "${attempt##*_}" != 01 ]; then
    fail "YARN lost the job's first driver, to a preemption or with its node, and the job may not run twice." \
        "Give the task retries, or raise spark.yarn.maxAppAttempts in conf."
fi

cpu=$(uname -m)
if [ -z "$python" ]; then
    choose "$cpu" || fail "${NM_HOST:-$(uname -n)} is $cpu, and this job has no environment for it (shipped: $shipped)." \
        "Add one for $cpu to envs or the connection."
    case $root in /*) ;; *) root=$base/$root ;; esac
    [ -n "$interpreter" ] || discover
    python=$root/$interpreter
    unset PYTHONHOME PYTHONUSERBASE PYTHONEXECUTABLE
    export PYTHONNOUSERSITE=1 CONDA_PREFIX="$root" PATH="$root/bin${PATH:+:$PATH}"
fi
if [ -n "$layer" ]; then
    case $layer in /*) ;; *) layer=$base/$layer ;; esac
    # A .pth file in the environment makes it a site folder.
    export PYSPARK_HETERO_LAYER="$layer" PATH="$layer/bin:$PATH"
fi
if [ -n "$certificates" ] && [ -f "$root/$certificates" ]; then
    export SSL_CERT_FILE="${SSL_CERT_FILE:-$root/$certificates}"
fi

# In a container the environment is read-only, and HOME often is too.
if [ -n "$in_container" ]; then
    export XDG_CACHE_HOME="${XDG_CACHE_HOME:-$base/.cache}"
    export NUMBA_CACHE_DIR="${NUMBA_CACHE_DIR:-$XDG_CACHE_HOME/numba}"
    export MPLCONFIGDIR="${MPLCONFIGDIR:-$XDG_CACHE_HOME/matplotlib}"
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
export_loader_variables

if [ -n "$cpu_files" ] && [ -d "$cpu_files/$cpu" ]; then
    own=$cpu_files/$cpu
    export PYSPARK_HETERO_CPU_FILES="$own" PATH="$own:$PATH" LD_LIBRARY_PATH="$own${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    modules=$own${modules:+:$modules}
    # They are already there for any Python but the container's first.
    [ -z "$in_container" ] || ln -s "$own"/* "$base" 2>/dev/null
fi
if [ -n "$hooks" ]; then
    export PYSPARK_HETERO_LAST_PATH="$last_path"
    modules=$hooks${modules:+:$modules}
fi
if [ -n "$modules" ]; then
    export PYTHONPATH="$modules${PYTHONPATH:+:$PYTHONPATH}"
fi

# The loader splits this list at spaces and colons.
case $root in *[\ :]*) libstdcxx='' ;; esac
if [ -n "$libstdcxx" ] && [ -f "$root/$libstdcxx" ]; then
    export LD_PRELOAD="$root/$libstdcxx${LD_PRELOAD:+:$LD_PRELOAD}"
fi
# Last, since the task's variables may have the names of ours.
set -- "$python" "$@"
export_variables
# A task in a group brings its own, in ASCII, since a JVM may pass on nothing else.
[ -z "$PYSPARK_HETERO_TASK_VARIABLES" ] || eval "$(printf %b "$PYSPARK_HETERO_TASK_VARIABLES")"
exec "$@"
