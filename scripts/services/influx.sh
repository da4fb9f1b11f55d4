# Debian's InfluxDB 1, with the database `weir`, the user `weir` and the password `weir-secret`.
# It speaks either HTTP or TLS: `admin influx tls on` switches to TLS, under the authority ca.pem, from its next start.
# shellcheck shell=bash disable=SC2154
set -euo pipefail

home=$cache/influxdb

service_install() {
    need influxdb-client have influx
    need curl have curl
    need openssl have openssl
    install_missing
    [[ ! -f $home/installed ]] || return 0
    # Installing the package would start a server on every interface.
    rm -rf "$home"
    mkdir -p "$home"
    (cd "$home" && apt-get -qq download influxdb && dpkg-deb -x influxdb_*.deb . && rm influxdb_*.deb) ||
        die "could not unpack Debian's influxdb; try again after: apt-get update"
    touch "$home/installed"
}

service_configure() { make_certificates; }

service_run() {
    cat >influxdb.conf <<EOF
# Debian's build reads the first, and InfluxData's the second.
reporting-enabled = false
reporting-disabled = true
bind-address = "127.0.0.1:$((port + 1))"
[meta]
dir = "$dir/meta"
[data]
dir = "$dir/data"
wal-dir = "$dir/wal"
query-log-enabled = false
[monitor]
store-enabled = false
[http]
bind-address = "127.0.0.1:$port"
auth-enabled = true
log-enabled = false
pprof-enabled = false
https-enabled = $([[ -f tls ]] && echo true || echo false)
https-certificate = "$dir/server.pem"
https-private-key = "$dir/server.key"
EOF
    daemon env -i HOME="$dir" "$home/usr/bin/influxd" run -config influxdb.conf
}

query() {
    curl -q -fsS --max-time 10 --noproxy '*' --cacert ca.pem "$(server)/query" --data-urlencode "q=$1"
}

server() { echo "http$([[ ! -f tls ]] || echo s)://weir:weir-secret@127.0.0.1:$port"; }

service_ready() {
    query "CREATE USER weir WITH PASSWORD 'weir-secret' WITH ALL PRIVILEGES" && query 'CREATE DATABASE weir'
}

service_address() { echo "$(server)?db=weir"; }

service_admin() {
    case $* in
        'tls on') touch tls ;;
        'tls off') rm -f tls ;;
        *) die "the jobs are: tls on, tls off" ;;
    esac
}
