# Debian's ClickHouse, with the user `weir` and the password `weir-secret`. It speaks HTTPS on the next port, under the
# authority ca.pem, and its own protocol on the one after.
# shellcheck shell=bash disable=SC2154
set -euo pipefail

home=$cache/clickhouse

service_install() {
    # The client brings the libraries that the server needs.
    need clickhouse-client have clickhouse-client
    need tzdata test -f /usr/share/zoneinfo/UTC
    need curl have curl
    need openssl have openssl
    install_missing
    [[ ! -f $home/installed ]] || return 0
    # Installing the package would start a server for the whole system.
    rm -rf "$home"
    mkdir -p "$home"
    (cd "$home" && apt-get -qq download clickhouse-server && dpkg-deb -x clickhouse-*.deb . && rm clickhouse-*.deb) ||
        die "could not unpack Debian's clickhouse-server; try again after: apt-get update"
    touch "$home/installed"
}

service_configure() {
    make_certificates
    cat >config.xml <<EOF
<yandex>
  <logger><level>warning</level><console>1</console></logger>
  <listen_host>127.0.0.1</listen_host>
  <http_port>$port</http_port>
  <https_port>$((port + 1))</https_port>
  <tcp_port>$((port + 2))</tcp_port>
  <openSSL><server>
    <certificateFile>server.pem</certificateFile>
    <privateKeyFile>server.key</privateKeyFile>
    <verificationMode>none</verificationMode>
  </server></openSSL>
  <path>./data/</path>
  <users_config>users.xml</users_config>
  <mark_cache_size>67108864</mark_cache_size>
  <timezone>Asia/Kolkata</timezone> <!-- Not UTC, so that a client that counts on UTC is found out. -->
  <send_crash_reports><enabled>false</enabled></send_crash_reports>
</yandex>
EOF
    cat >users.xml <<'EOF'
<yandex>
  <profiles><default/></profiles>
  <quotas><default/></quotas>
  <users><weir>
    <password>weir-secret</password>
    <networks><ip>127.0.0.1</ip></networks>
    <profile>default</profile>
    <quota>default</quota>
  </weir></users>
</yandex>
EOF
}

service_run() { daemon env -i HOME="$dir" "$home/usr/sbin/clickhouse-server" --config-file="$dir/config.xml"; }

service_ready() { curl -q -fsS --max-time 10 --noproxy '*' "$(service_address)" -d 'SELECT 1'; }

service_address() { echo "http://weir:weir-secret@127.0.0.1:$port"; }
