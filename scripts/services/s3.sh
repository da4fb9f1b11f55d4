# SeaweedFS as an S3 store, with the bucket `weir`, the access key `weir` and the secret `weir-secret`.
# shellcheck shell=bash disable=SC2154
set -euo pipefail

version=4.18
home=$cache/seaweedfs-$version

service_install() {
    [[ -f $home/installed ]] || have micromamba || die "s3 is conda-forge's SeaweedFS, and installing it needs" \
        "micromamba on the PATH: see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    need curl have curl
    install_missing
    [[ ! -f $home/installed ]] || return 0
    conda_install "$home" "seaweedfs=$version" || die "could not install SeaweedFS"
    touch "$home/installed"
}

service_configure() {
    mkdir data
    cat >s3.json <<'EOF'
{"identities": [{
  "name": "weir",
  "credentials": [{"accessKey": "weir", "secretKey": "weir-secret"}],
  "actions": ["Admin", "Read", "Write", "List", "Tagging"]
}]}
EOF
}

service_run() {
    # An empty environment keeps the user's own AWS keys, proxies and SeaweedFS settings out of it.
    daemon env -i HOME="$dir" "$home/bin/weed" -logtostderr server -dir=data -ip=127.0.0.1 -ip.bind=127.0.0.1 \
        -s3 -s3.config=s3.json -s3.port="$port" -s3.port.grpc=$((port + 1)) -s3.port.iceberg=0 \
        -s3.localSocket=s3.sock -filer.localSocket=filer.sock \
        -filer.port=$((port + 2)) -filer.port.grpc=$((port + 3)) \
        -master.port=$((port + 4)) -master.port.grpc=$((port + 5)) -master.peers=none -master.telemetry=false \
        -volume.port=$((port + 6)) -volume.port.grpc=$((port + 7)) \
        -master.volumeSizeLimitMB=1024 -volume.max=200 -volume.minFreeSpace=64MiB
}

# request PATH CURL_OPTION...
request() {
    curl -q -fsS --max-time 10 --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user weir:weir-secret \
        -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "${@:2}" "$(service_address)/$1"
}

# The port opens before the store behind it can be written to (by 15 s after a restart), so try a write.
service_ready() {
    { request weir --head || request weir -X PUT; } &&
        request weir/.ready -T s3.json && request weir/.ready && request weir/.ready -X DELETE
}

service_address() { echo "http://127.0.0.1:$port"; }

# No option moves these sockets. The pattern matches the ten ports of this instance.
service_tidy() { rm -f /tmp/seaweedfs-*-grpc-$((port / 10))?.sock; }
