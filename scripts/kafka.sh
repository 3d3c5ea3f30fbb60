# shellcheck shell=bash
# Installs and starts Apache Kafka, on loopback. servers.sh sources this.

KAFKA_VERSION=4.4.0
KAFKA_SLF4J_VERSION=1.7.36
KAFKA_PIDS=()

# Exports the folder of Kafka's jars, which scripts/kafka-node needs.
need_kafka() {
    local folder=$CACHE/kafka-$KAFKA_VERSION
    need_java
    export CITYPRO_TEST_KAFKA_JARS=$folder/lib
    [ ! -e "$folder/.complete" ] || return 0
    need_maven
    say "Installing with Maven into $folder: Apache Kafka $KAFKA_VERSION"
    rm -rf "$folder"
    mkdir -p "$folder"
    {
        echo '<project><modelVersion>4.0.0</modelVersion><groupId>citypro</groupId><artifactId>kafka</artifactId>'
        echo '<version>1</version><dependencies>'
        printf '<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>\n' \
            org.apache.kafka kafka_2.13 "$KAFKA_VERSION" org.apache.kafka kafka-tools "$KAFKA_VERSION" \
            org.slf4j slf4j-simple "$KAFKA_SLF4J_VERSION"
        echo '</dependencies></project>'
    } >"$folder/pom.xml"
    mvn --quiet --batch-mode --file "$folder/pom.xml" -DoutputDirectory="$folder/lib" \
        org.apache.maven.plugins:maven-dependency-plugin:3.7.0:copy-dependencies >&2 ||
        fail "Maven cannot install Apache Kafka $KAFKA_VERSION"
    touch "$folder/.complete"
}

# start_kafka_node NAME PORT SETTING...
start_kafka_node() {
    local name=$1 port=$2
    shift 2
    start_server "$name" "$port" "$ROOT/scripts/kafka-node" "$name" "127.0.0.1:$port" "127.0.0.1:$(free_port)" "$@"
    KAFKA_PIDS+=($!)
    wait_for "$name" grep --quiet 'Kafka Server started' "$SERVERS/$name.log"
}

start_kafka() {
    local port
    port=$(free_port)
    start_kafka_node kafka "$port"
    export CITYPRO_TEST_KAFKA=127.0.0.1:$port
}

# A second broker, which takes clients only with TLS and SCRAM.
start_secure_kafka() {
    local port
    port=$(free_port)
    openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=kafka -addext subjectAltName=IP:127.0.0.1 \
        -keyout "$SERVERS/kafka.key" -out "$SERVERS/kafka.pem" 2>/dev/null
    cat "$SERVERS/kafka.key" "$SERVERS/kafka.pem" >"$SERVERS/kafka.keystore"
    KAFKA_SCRAM_USER='name=citypro,password=sesame' start_kafka_node secure-kafka "$port" \
        listener.security.protocol.map=CLIENT:SASL_SSL,CONTROLLER:PLAINTEXT \
        ssl.keystore.type=PEM "ssl.keystore.location=$SERVERS/kafka.keystore" \
        ssl.truststore.type=PEM "ssl.truststore.location=$SERVERS/kafka.pem" \
        sasl.enabled.mechanisms=SCRAM-SHA-512 sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512 \
        'listener.name.client.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="citypro" password="sesame";'
    printf '%s\n' security.protocol=sasl_ssl sasl.mechanism=SCRAM-SHA-512 sasl.username=citypro sasl.password=sesame \
        "ssl.ca.location=$SERVERS/kafka.pem" >"$SERVERS/kafka.properties"
    export CITYPRO_TEST_SECURE_KAFKA=127.0.0.1:$port CITYPRO_TEST_SECURE_KAFKA_SETTINGS=$SERVERS/kafka.properties
}
