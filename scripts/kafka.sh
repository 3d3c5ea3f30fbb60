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

# self_signed NAME OPTION...
self_signed() {
    openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj "/CN=$1" "${@:2}" \
        -keyout "$SERVERS/secure/$1.key" -out "$SERVERS/secure/$1.pem" 2>/dev/null
}

# A second broker, which enforces ACLs. One port takes its administrator, with TLS and SCRAM, and another takes client
# certificates. Its folder has each user's settings, and a kafka-acls.sh that reaches it.
start_secure_kafka() {
    local port certified controller user folder=$SERVERS/secure users=(citypro-{core,cep,edge-police,edge-fire})
    local login='org.apache.kafka.common.security.scram.ScramLoginModule required username="citypro" password="sesame";'
    port=$(free_port) certified=$(free_port) controller=$(free_port)
    mkdir "$folder"
    self_signed kafka -addext subjectAltName=IP:127.0.0.1
    cat "$folder/kafka.key" "$folder/kafka.pem" >"$folder/keystore"
    for user in "${users[@]}"; do
        self_signed "$user"
        printf '%s\n' security.protocol=ssl "ssl.ca.location=$folder/kafka.pem" \
            "ssl.certificate.location=$folder/$user.pem" "ssl.key.location=$folder/$user.key" >"$folder/$user.properties"
    done
    cat "$folder"/*.pem >"$folder/truststore"
    # shellcheck disable=SC2016 # The $1 is Kafka's.
    KAFKA_SCRAM_USER='name=citypro,password=sesame' start_kafka_node secure-kafka "$port" \
        "listeners=CLIENT://127.0.0.1:$port,CERTIFIED://127.0.0.1:$certified,CONTROLLER://127.0.0.1:$controller" \
        "advertised.listeners=CLIENT://127.0.0.1:$port,CERTIFIED://127.0.0.1:$certified" \
        "controller.quorum.voters=1@127.0.0.1:$controller" \
        listener.security.protocol.map=CLIENT:SASL_SSL,CERTIFIED:SSL,CONTROLLER:PLAINTEXT \
        ssl.keystore.type=PEM "ssl.keystore.location=$folder/keystore" \
        ssl.truststore.type=PEM "ssl.truststore.location=$folder/truststore" \
        listener.name.certified.ssl.client.auth=required 'ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/' \
        authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer \
        'super.users=User:citypro;User:ANONYMOUS' \
        sasl.enabled.mechanisms=SCRAM-SHA-512 sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512 \
        "listener.name.client.scram-sha-512.sasl.jaas.config=$login"
    printf '%s\n' security.protocol=sasl_ssl sasl.mechanism=SCRAM-SHA-512 sasl.username=citypro sasl.password=sesame \
        "ssl.ca.location=$folder/kafka.pem" >"$folder/citypro.properties"
    printf '%s\n' security.protocol=SASL_SSL sasl.mechanism=SCRAM-SHA-512 "sasl.jaas.config=$login" \
        ssl.truststore.type=PEM "ssl.truststore.location=$folder/kafka.pem" >"$folder/tools.properties"
    printf '#!/bin/sh\nexec %s -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp "%s/*" org.apache.kafka.tools.AclCommand "$@"\n' \
        "$(command -v java)" "$CITYPRO_TEST_KAFKA_JARS" >"$folder/kafka-acls.sh"
    chmod +x "$folder/kafka-acls.sh"
    export CITYPRO_TEST_SECURE_KAFKA=127.0.0.1:$port CITYPRO_TEST_CERTIFIED_KAFKA=127.0.0.1:$certified
    export CITYPRO_TEST_SECURE_KAFKA_FOLDER=$folder CITYPRO_TEST_SECURE_KAFKA_SETTINGS=$folder/citypro.properties
}
