# shellcheck shell=bash
# Every bash script below a wrapper reads this first, through BASH_ENV. Spark's own spark-class then
# prints its arguments and variables, and ends without starting Java.
if command -p grep -qaz '/bin/spark-class$' "/proc/$$/cmdline"; then
    printf '\0pyspark-hetero\0'
    command -p cat "/proc/$$/cmdline"
    printf '\0pyspark-hetero\0'
    command -p env -0
    printf '\0pyspark-hetero\0'
    exit 0
fi
