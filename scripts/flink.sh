# shellcheck shell=bash
# Installs Apache Flink's jars, which only the Flink engine and the comparison with Flink need. Source setup.sh first.

FLINK_VERSION=2.3.0
# Of the npm package. Later ones need Java 21.
JAVA_FORMAT_VERSION=2.0.1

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

# Exports FLINK_ENGINE, the jar of engines/flink. It is named for its sources, so a running engine's never changes.
need_flink_engine() {
    local sources=$ROOT/engines/flink classes
    need_flink
    FLINK_ENGINE=$CACHE/flink-engine/$(find "$sources" -type f | sort | xargs cat | cksum | cut -d ' ' -f 1)-$FLINK_VERSION.jar
    export FLINK_ENGINE
    [ ! -e "$FLINK_ENGINE" ] || return 0
    say "Compiling the Flink engine"
    mkdir -p "$CACHE/flink-engine"
    classes=$(mktemp -d "$CACHE/flink-engine/classes.XXXXXX")
    # Flink's jars name annotations and other jars that they do not bring, which is all that the two exceptions are about.
    javac -J-XX:TieredStopAtLevel=1 --release "$OLDEST_JAVA" -proc:none -Xlint:all,-classfile,-path -Werror -encoding UTF-8 \
        -cp "$FLINK_HOME/lib/*" -d "$classes" "$sources"/src/citypro/flink/*.java >&2 || fail "the Flink engine does not compile"
    jar --create --file "$classes.jar" -C "$classes" . -C "$sources" log4j2.properties
    mv "$classes.jar" "$FLINK_ENGINE"
    rm -rf "$classes"
}

# Takes --dry-run or --replace, and fails if any file was not in google-java-format's form.
format_flink_engine() {
    local folder=$CACHE/java-format-$JAVA_FORMAT_VERSION
    if [ ! -d "$folder/node_modules" ]; then
        need_node
        say "Installing with npm: google-java-format"
        npm install --prefix "$folder" --ignore-scripts --no-audit --no-fund --loglevel error "google-java-format@$JAVA_FORMAT_VERSION" >&2
    fi
    java -jar "$folder"/node_modules/google-java-format/lib/*.jar --skip-reflowing-long-strings "$1" \
        --set-exit-if-changed "$ROOT"/engines/flink/src/citypro/flink/*.java >&2
}

# A standalone session cluster, as a city might already have one. Source servers.sh first.
start_flink() {
    local rest rpc java=(java -Djava.io.tmpdir="$SERVERS" -cp "$FLINK_HOME/lib/*")
    rest=$(free_port) rpc=$(free_port)
    mkdir "$SERVERS/flink"
    {
        printf '%s: 127.0.0.1\n' rest.{,bind-}address jobmanager.{rpc.address,bind-host} taskmanager.{,bind-}host
        printf '%s\n' "rest.port: $rest" "jobmanager.rpc.port: $rpc" 'taskmanager.numberOfTaskSlots: 8' 'taskmanager.cpu.cores: 2'
        printf 'taskmanager.memory.%s: 256m\n' {task,framework}.{heap,off-heap}.size {managed,jvm-metaspace}.size {network,jvm-overhead}.{min,max}
    } >"$SERVERS/flink/config.yaml"
    start_server flink "$rest" "${java[@]}" org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint --configDir flink
    start_server flink-tasks "$rest" "${java[@]}" org.apache.flink.runtime.taskexecutor.TaskManagerRunner --configDir flink
    wait_for flink-tasks bash -c "curl --silent --noproxy '*' http://127.0.0.1:$rest/overview | grep '\"taskmanagers\":1'"
    export CITYPRO_TEST_FLINK=127.0.0.1:$rest
}
