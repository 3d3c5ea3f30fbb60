# shellcheck shell=bash
# Installs Java and Apache Flink's jars, which only the Flink engine and the comparison with Flink need. Source setup.sh first.

FLINK_VERSION=2.3.0
OLDEST_JAVA=17

java_is_at_least() {
    local version
    version=$(javac -version 2>/dev/null) || return 1
    version=${version#javac }
    [ "${version%%.*}" -ge "$1" ]
}

need_java() {
    ! java_is_at_least "$OLDEST_JAVA" || return 0
    need_conda "$CACHE/jdk-$OLDEST_JAVA" "openjdk=$OLDEST_JAVA"
    export JAVA_HOME=$CACHE/jdk-$OLDEST_JAVA/lib/jvm
    PATH=$JAVA_HOME/bin:$PATH
}

# Exports FLINK_HOME, the folder that has Flink's lib/. The Flink project publishes its jars on PyPI, for PyFlink.
need_flink() {
    local folder=$CACHE/flink-$FLINK_VERSION python=python3
    need_java
    export FLINK_HOME=$folder/pyflink
    [ ! -e "$folder/.complete" ] || return 0
    if ! python3 -m pip --version >/dev/null 2>&1; then
        need_conda "$CACHE/python" python=3.12 pip
        python=$CACHE/python/bin/python
    fi
    say "Installing with pip into $folder: Apache Flink $FLINK_VERSION"
    rm -rf "$folder"
    "$python" -m pip install --quiet --no-deps --no-cache-dir --disable-pip-version-check --root-user-action ignore \
        --target "$folder" "apache-flink-libraries==$FLINK_VERSION" >&2 || fail "pip cannot install Apache Flink $FLINK_VERSION"
    [ -e "$FLINK_HOME/lib/flink-dist-$FLINK_VERSION.jar" ] || fail "$FLINK_HOME/lib lacks Flink's jars"
    touch "$folder/.complete"
}
