# Apache Kafka on one node, in KRaft mode, with plain, TLS and SASL listeners, which listeners.json describes.
# SCRAM needs a client newer than Debian 12's kcat (librdkafka 2.0), whose login this broker rejects.
# shellcheck shell=bash disable=SC2154
set -euo pipefail

sources=$scripts/services/kafka
home=$cache/kafka-$(cat "$sources/pom.xml" "$sources/Jobs.java" | sha256sum | cut -c-12)
# These options trade peak speed for a quick start.
java=(java -cp "$home/lib/*:$home/classes" -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData
    -Djava.net.preferIPv4Stack=true)
quiet=-Dorg.slf4j.simpleLogger.defaultLogLevel=error

service_install() {
    need openssl have openssl
    [[ -f $home/installed ]] || need_java
    install_missing
    [[ ! -f $home/installed ]] || return 0
    say "installing Apache Kafka with Maven into $home"
    rm -rf "$home"
    mvn -B -q -Dstyle.color=never -f "$sources/pom.xml" dependency:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$home/lib"
    javac -proc:none --release 17 -cp "$home/lib/*" -d "$home/classes" "$sources/Jobs.java"
    touch "$home/installed"
}

make_certificates() {
    local request=(openssl req -config /dev/null -x509 -days 365 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
    "${request[@]}" -subj '/CN=weir test CA' -keyout ca.key -out ca.pem \
        -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign &&
        "${request[@]}" -subj /CN=localhost -keyout broker.key -out broker.crt -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1,DNS:localhost &&
        cat broker.key broker.crt >broker.pem
}

service_configure() {
    local password plain=127.0.0.1:$port ssl=127.0.0.1:$((port + 1)) sasl=127.0.0.1:$((port + 2))
    local sasl_ssl=127.0.0.1:$((port + 3)) controller=127.0.0.1:$((port + 4))
    local listeners=PLAINTEXT://$plain,SSL://$ssl,SASL_PLAINTEXT://$sasl,SASL_SSL://$sasl_ssl
    password=$(openssl rand -hex 12)
    make_certificates 2>log || die "openssl failed: $(<log)"
    cat "$sources/server.properties" - >server.properties <<EOF
listeners=$listeners,CONTROLLER://$controller
advertised.listeners=$listeners,CONTROLLER://$controller
controller.quorum.voters=1@$controller
EOF
    cat >jaas.conf <<EOF
KafkaServer {
    org.apache.kafka.common.security.plain.PlainLoginModule required user_weir="$password";
    org.apache.kafka.common.security.scram.ScramLoginModule required;
};
EOF
    cat >listeners.json <<EOF
{
  "plaintext": "$plain",
  "ssl": "$ssl",
  "sasl_plaintext": "$sasl",
  "sasl_ssl": "$sasl_ssl",
  "ca": "$dir/ca.pem",
  "user": "weir",
  "password": "$password"
}
EOF
    "${java[@]}" "$quiet" kafka.tools.StorageTool format -c server.properties -t "$(openssl rand -hex 11)" \
        -S "SCRAM-SHA-256=[name=weir,password=$password]" -S "SCRAM-SHA-512=[name=weir,password=$password]" \
        >log 2>&1 || die "could not format Kafka's storage: $(<log)"
}

service_run() {
    daemon "${java[@]}" -Djava.security.auth.login.config=jaas.conf -Djava.io.tmpdir="$dir" \
        -Dorg.slf4j.simpleLogger.showDateTime=true -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS \
        kafka.Kafka server.properties
}

service_ready() { grep -q 'Kafka Server started' log; }
service_address() { echo "127.0.0.1:$port"; }
service_admin() { "${java[@]}" "$quiet" Jobs "$(service_address)" "$@"; }
