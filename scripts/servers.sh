# shellcheck shell=bash
# Installs and starts the servers that tests use, on loopback and free ports, and stops them when the shell exits.
# Source setup.sh first.

# shellcheck source=scripts/kafka.sh
. "$ROOT/scripts/kafka.sh"

SERVER_PIDS=()
# PostgreSQL refuses to run as root, and no other user can reach root's cache.
if [ "$(id -u)" = 0 ]; then PROGRAMS=/var/cache/citypro/servers; else PROGRAMS=$CACHE/servers; fi

# And Mosquitto, which shares its folder. Debian's packages of these two would also start them as services.
need_postgres() {
    need_conda "$PROGRAMS" postgresql mosquitto
    # For free_port.
    has python3 || need_packages python3
}

# conda-forge lacks it, and Debian's package would start it as a service, so that is only unpacked.
need_pgbouncer() {
    local folder=$PROGRAMS-pooler
    [ ! -e "$folder/.complete" ] || return 0
    need_packages libc-ares2 libevent-2.1-7
    say "Unpacking into $folder: pgbouncer"
    rm -rf "$folder"
    mkdir -p "$folder"
    (cd "$folder" && apt-get download -qq pgbouncer >&2 && dpkg-deb --extract pgbouncer_*.deb .) ||
        fail "apt-get cannot download pgbouncer; run apt-get update"
    touch "$folder/.complete"
}

need_clients() {
    need_conda "$PROGRAMS-clients" python=3.12 psycopg psycopg2 pandas sqlalchemy python-duckdb
    export CITYPRO_TEST_PYTHON=$PROGRAMS-clients/bin/python
}

need_servers() {
    need_postgres
    need_pgbouncer
    if ! has mariadbd; then
        # Ubuntu 22.04 has them only under their version.
        if grep -qs 'jammy' /etc/os-release; then
            need_packages mariadb-server-core-10.6 mariadb-client-core-10.6
        else
            need_packages mariadb-server-core mariadb-client-core
        fi
    fi
    need_conda "$PROGRAMS-mail" mailpit
    need_conda "$PROGRAMS-stores" mongodb seaweedfs
    need_clients
    has xmllint || need_packages libxml2-utils
    has curl || need_packages curl
    has jq || need_packages jq
    has openssl || need_packages openssl
    need_kafka
}

free_port() {
    python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

# start_server NAME PORT COMMAND...
start_server() {
    local name=$1 port=$2
    shift 2
    (cd "$SERVERS" && exec "$@") >"$SERVERS/$name.log" 2>&1 &
    SERVER_PIDS+=($!)
    wait_for "$name" bash -c "exec 3<>/dev/tcp/127.0.0.1/$port"
}

# wait_for NAME COMMAND...
wait_for() {
    local name=$1 deadline=$((SECONDS + 120))
    shift
    until "$@" >/dev/null 2>&1; do
        if [ $SECONDS -gt $deadline ] || ! kill -0 "${SERVER_PIDS[${#SERVER_PIDS[@]} - 1]}" 2>/dev/null; then
            tail -n 20 "$SERVERS/$name.log" >&2
            fail "$name did not start"
        fi
        sleep 0.1
    done
}

start_postgres() {
    local bin=$PROGRAMS/bin port unprivileged=(env)
    port=$(free_port)
    mkdir "$SERVERS/postgres"
    if [ "$(id -u)" = 0 ]; then
        unprivileged=(setpriv --reuid nobody --regid nogroup --clear-groups)
        chown nobody "$SERVERS/postgres"
        chmod o+x "$SERVERS"
    fi
    (cd "$SERVERS" && "${unprivileged[@]}" "$bin/initdb" --no-sync --auth trust --username citypro --encoding UTF8 --locale C postgres) >/dev/null
    start_server postgres "$port" "${unprivileged[@]}" "$bin/postgres" -D postgres -p "$port" -c listen_addresses=127.0.0.1 \
        -c unix_socket_directories= -c wal_level=logical -c max_replication_slots=40 -c max_connections=300 -c fsync=off
    wait_for postgres "$bin/pg_isready" --host 127.0.0.1 --port "$port"
    export CITYPRO_TEST_POSTGRES=postgres://citypro@127.0.0.1:$port/postgres CITYPRO_TEST_PSQL=$bin/psql
    export CITYPRO_TEST_POSTGRES_LOG=$SERVERS/postgres.log
}

# start_pooler NAME PORT SETTING...
start_pooler() {
    local name=$1 port=$2 postgres=${CITYPRO_TEST_POSTGRES##*:} unprivileged=(env)
    shift 2
    [ "$(id -u)" != 0 ] || unprivileged=(setpriv --reuid nobody --regid nogroup --clear-groups)
    printf '%s\n' '[databases]' "* = host=127.0.0.1 port=${postgres%/*} user=citypro" '[pgbouncer]' 'listen_addr = 127.0.0.1' \
        "listen_port = $port" 'unix_socket_dir =' 'auth_type = any' 'pool_mode = transaction' 'default_pool_size = 2' \
        "$@" >"$SERVERS/$name.ini"
    chmod a+r "$SERVERS/$name.ini"
    start_server "$name" "$port" "${unprivileged[@]}" "$PROGRAMS-pooler/usr/sbin/pgbouncer" "$name.ini"
}

# Two, in front of PostgreSQL. The second has a certificate of X.509 version 1.
start_pgbouncer() {
    local port old=$SERVERS/version-1
    port=$(free_port)
    start_pooler pgbouncer "$port"
    export CITYPRO_TEST_PGBOUNCER=postgres://citypro@127.0.0.1:$port
    openssl req -new -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout "$old.key" -out "$old.csr" 2>/dev/null
    # OpenSSL 3.2 and later must be asked for that version.
    openssl req -x509v1 -config /dev/null -in "$old.csr" -key "$old.key" -out "$old.pem" 2>/dev/null ||
        openssl x509 -req -in "$old.csr" -signkey "$old.key" -out "$old.pem" 2>/dev/null
    chmod a+r "$old.key" "$old.pem"
    port=$(free_port)
    start_pooler old-pgbouncer "$port" 'client_tls_sslmode = require' "client_tls_key_file = $old.key" "client_tls_cert_file = $old.pem"
    export CITYPRO_TEST_OLD_CERTIFICATE=postgres://citypro@127.0.0.1:$port/postgres
}

start_mariadb() {
    local port options=(--no-defaults --datadir="$SERVERS/mariadb" --user="$(id -un)" --innodb-log-file-size=8M)
    port=$(free_port)
    mariadb-install-db "${options[@]}" --auth-root-authentication-method=normal --skip-test-db >/dev/null
    start_server mariadb "$port" mariadbd "${options[@]}" --bind-address=127.0.0.1 --port="$port" --socket="$SERVERS/mariadb.sock"
    export CITYPRO_TEST_MYSQL=mysql://root@127.0.0.1:$port
}

start_mosquitto() {
    local port
    port=$(free_port)
    printf 'listener %s 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\nuser %s\n' "$port" "$(id -un)" >"$SERVERS/mosquitto.conf"
    start_server mosquitto "$port" "$PROGRAMS/sbin/mosquitto" -c mosquitto.conf
    export CITYPRO_TEST_MQTT=mqtt://127.0.0.1:$port CITYPRO_TEST_MOSQUITTO=$PROGRAMS/sbin/mosquitto
}

start_mailpit() {
    local smtp web
    smtp=$(free_port) web=$(free_port)
    start_server mailpit "$web" "$PROGRAMS-mail/bin/mailpit" --smtp "127.0.0.1:$smtp" --listen "127.0.0.1:$web" \
        --database mailpit.db --disable-version-check --smtp-disable-rdns --smtp-allowed-recipients '@city\.test$'
    export CITYPRO_TEST_SMTP=smtp://127.0.0.1:$smtp CITYPRO_TEST_MAILBOX=http://127.0.0.1:$web
}

start_mongodb() {
    local port
    port=$(free_port)
    mkdir "$SERVERS/mongodb"
    start_server mongodb "$port" "$PROGRAMS-stores/bin/mongod" --dbpath mongodb --bind_ip 127.0.0.1 --port "$port" --nounixsocket \
        --wiredTigerCacheSizeGB 0.25 --setParameter diagnosticDataCollectionEnabled=false
    export CITYPRO_TEST_MONGODB=mongodb://127.0.0.1:$port
}

start_s3() {
    local port part master ports=()
    port=$(free_port) master=$(free_port)
    for part in master.port.grpc volume.port volume.port.grpc filer.port filer.port.grpc s3.port.grpc; do
        ports+=("-$part=$(free_port)")
    done
    mkdir "$SERVERS/s3"
    echo '{"identities": [{"name": "citypro", "actions": ["Admin", "Read", "Write", "List"],
        "credentials": [{"accessKey": "citypro", "secretKey": "sesame"}]}]}' >"$SERVERS/s3.json"
    start_server s3 "$port" "$PROGRAMS-stores/bin/weed" server -dir=s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind=127.0.0.1 \
        -s3.config=s3.json -s3.port="$port" -s3.port.iceberg=0 -master.port="$master" "${ports[@]}" -master.telemetry=false \
        -master.volumeSizeLimitMB=64 -volume.max=20 -volume.minFreeSpace=0 -volume.preStopSeconds=0 \
        -filer.localSocket="$SERVERS/filer.sock" -s3.localSocket="$SERVERS/s3.sock"
    wait_for s3 curl --fail --silent --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user citypro:sesame --request PUT \
        "http://127.0.0.1:$port/citypro"
    export CITYPRO_TEST_S3=http://127.0.0.1:$port
}

stop_servers() {
    if [ ${#SERVER_PIDS[@]} -gt 0 ]; then
        kill "${SERVER_PIDS[@]}" 2>/dev/null || true
        # Kafka would first spend seconds handing over its partitions, to nobody.
        [ ${#KAFKA_PIDS[@]} = 0 ] || kill -KILL "${KAFKA_PIDS[@]}" 2>/dev/null || true
        wait "${SERVER_PIDS[@]}" 2>/dev/null || true
    fi
    rm -rf "$SERVERS"
}

start_servers() {
    SERVERS=$(mktemp -d)
    trap stop_servers EXIT
    start_postgres
    start_pgbouncer
    start_mariadb
    start_mosquitto
    start_mailpit
    start_mongodb
    start_s3
    start_kafka
    start_secure_kafka
}
