#!/bin/sh
# Spark 4 starts the workers' Python beside a client-mode driver too. Only a bare name, found on PATH,
# can mean one file there and another in a container. This is the container's.

# PySpark hands spark.executorEnv.PATH to its workers unexpanded. The executor has the real one.
case $PATH in *'{{PWD}}'*)
    PATH=$(command -p tr '\0' '\n' <"/proc/$PPID/environ" | command -p sed -n 's/^PATH=//p')
    PATH=${PATH:-/usr/local/bin:/usr/bin:/bin}
esac
exec "${0%/*}/select_python.sh" "$@"
