# Debian's PostgreSQL, with the database `weir` and the user `weir`, whose password is `weir-secret`. It also speaks
# TLS, with a certificate that ca.pem in its folder has signed.
# shellcheck shell=bash disable=SC2154
set -euo pipefail

programs() { compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -n 1 | xargs -r dirname | grep .; }

# PostgreSQL refuses to run as root.
as_owner=()
((EUID != 0)) || as_owner=(setpriv --reuid=postgres --regid=postgres --clear-groups)

service_install() {
    need postgresql programs
    need openssl have openssl
    install_missing
}

service_configure() {
    # The user `postgres` cannot reach a folder of root's.
    if ((EUID == 0)); then ln -s "$(mktemp -d /tmp/weir-postgres.XXXXXX)" home; else mkdir home; fi
    {
        make_certificates
        install -m 600 server.pem server.key home/
        echo weir-secret >home/password
        ((EUID != 0)) || chown -R postgres: home/
        (
            cd -P home
            "${as_owner[@]}" "$(programs)/initdb" -D data -U weir --pwfile=password -A scram-sha-256 -E UTF8 --locale=C -N
            echo 'CREATE DATABASE weir' | "${as_owner[@]}" "$(programs)/postgres" --single -F -D data postgres
        )
    } >setup.log 2>&1 || die "could not set up the server: $(tail -n 20 setup.log)"
}

service_run() {
    cd -P home
    daemon "${as_owner[@]}" "$(programs)/postgres" -D data -h 127.0.0.1 -p "$port" -k '' \
        -c ssl=on -c ssl_cert_file=../server.pem -c ssl_key_file=../server.key \
        -c dynamic_shared_memory_type=mmap -c log_min_error_statement=panic
}

service_ready() { PGCONNECT_TIMEOUT=5 "$(programs)/psql" -X -c 'SELECT 1' "$(service_address)"; }

service_address() { echo "postgres://weir:weir-secret@127.0.0.1:$port/weir"; }

# The server's other processes end once they notice that it has, and no new one starts while they hold its memory.
service_tidy() {
    [[ -f home/data/postmaster.pid ]] || return 0
    local memory deadline=$((SECONDS + 60))
    memory=$(awk 'NR == 7 { print $2 }' home/data/postmaster.pid)
    while [[ $(awk -v id="$memory" '$2 == id { print $7 }' /proc/sysvipc/shm) -gt 0 ]]; do
        ((SECONDS <= deadline)) || die "some processes of postgres will not end"
        sleep 0.05
    done
    if awk -v id="$memory" -v pid="$pid" '$2 == id && $5 == pid { found = 1 } END { exit !found }' /proc/sysvipc/shm; then
        ipcrm -m "$memory"
    fi
    rm -f home/data/postmaster.pid
}

service_remove() { [[ ! -L home ]] || rm -rf "$(readlink home)"; }
