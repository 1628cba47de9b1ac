#!/bin/sh
# Usage: make-certificate.sh FOLDER NAME...
# Writes tls.key and tls.crt, good for the names for a year, signed by the folder's own authority, ca.crt.
# Running it again renews the certificate and keeps the authority.
set -eu
mkdir -p "$1"
cd "$1"
shift
names=$(printf 'DNS:%s,' "$@")
new_key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"

[ -f ca.crt ] || openssl req -x509 $new_key -keyout ca.key -out ca.crt -days 3650 -subj "/CN=Lakemill authority" \
    -addext keyUsage=critical,keyCertSign
openssl req -x509 $new_key -keyout tls.key -out tls.crt -days 365 -subj /CN=Lakemill -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth -addext "subjectAltName=${names%,}"
