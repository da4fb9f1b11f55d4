# Debian's MariaDB, or conda-forge's MySQL if WEIR_MYSQL=mysql, with the database `weir` and the user `weir`, whose
# password is `weir-secret`. It also speaks TLS, with a certificate that ca.pem in its folder has signed.
# shellcheck shell=bash disable=SC2154
set -euo pipefail

home=$cache/mysql-server
PATH=$PATH:/usr/sbin

# An instance stays what it was made as.
is_mysql() { if [[ -f $dir/address ]]; then [[ -f $dir/is-mysql ]]; else [[ ${WEIR_MYSQL:-} == mysql ]]; fi; }

service_install() {
    # The core packages set up no system service.
    is_mysql || need mariadb-server-core have mariadbd
    need mariadb-client-core have mariadb
    need openssl have openssl
    install_missing
    is_mysql && [[ ! -f $home/installed ]] || return 0
    have micromamba || die "MySQL comes from conda-forge, and installing it needs micromamba on the PATH"
    conda_install "$home" mysql-server || die "could not install MySQL"
    touch "$home/installed"
}

service_configure() {
    local common=(--no-defaults --datadir="$dir/data" --user="$(id -un)")
    {
        make_certificates
        if is_mysql; then
            touch is-mysql
            "$home/bin/mysqld" "${common[@]}" --initialize-insecure
        else
            mariadb-install-db "${common[@]}" --skip-test-db --skip-name-resolve
        fi
    } >setup.log 2>&1 || die "could not set up the server: $(tail -n 20 setup.log)"
    cat >init.sql <<'SQL'
CREATE DATABASE IF NOT EXISTS weir CHARACTER SET utf8mb4;
CREATE USER IF NOT EXISTS weir@'127.0.0.1' IDENTIFIED BY 'weir-secret';
GRANT ALL ON *.* TO weir@'127.0.0.1' WITH GRANT OPTION;
SQL
}

service_run() {
    local server=(mariadbd --no-defaults)
    ! is_mysql || server=("$home/bin/mysqld" --no-defaults --mysqlx=OFF --skip-log-bin --performance-schema=OFF)
    # The socket's path is relative to the data, since a whole one may be too long.
    daemon "${server[@]}" --datadir="$dir/data" --user="$(id -un)" --bind-address=127.0.0.1 --port="$port" \
        --socket=mysql.sock --skip-name-resolve --init-file="$dir/init.sql" --secure-file-priv="$dir" \
        --ssl-ca="$dir/ca.pem" --ssl-cert="$dir/server.pem" --ssl-key="$dir/server.key"
}

service_ready() {
    MYSQL_PWD=weir-secret mariadb --no-defaults --host=127.0.0.1 --port="$port" --user=weir --ssl-ca=ca.pem \
        --connect-timeout=5 --execute='SELECT 1' weir
}

service_address() { echo "mysql://weir:weir-secret@127.0.0.1:$port/weir"; }

service_tidy() { rm -f data/mysql.sock data/mysql.sock.lock; }
