#!/usr/bin/env bash
# Makes a private authority, a server's certificate, an administrator's token and passwords.
set -euo pipefail

if (($# < 2)) || [[ $1 == -* ]]; then
  echo "usage: $0 NEW_FOLDER NAME...   (the host names or addresses that clients will use)" >&2
  exit 2
fi

# Only the folder is closed, so that a container's user can read a file that is mounted from it.
umask 022
mkdir -m 700 "$1"
cd "$1"
shift

# The containers of deploy/compose know the server as "tensorkeep".
names=DNS:tensorkeep,DNS:localhost,IP:127.0.0.1
for name; do
  if [[ $name =~ ^[0-9.]+$|: ]]; then names+=,IP:$name; else names+=,DNS:$name; fi
done

for key in ca server; do
  openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out $key.key
done
chmod 644 server.key
openssl req -x509 -key ca.key -out ca.pem -days 3650 -subj "/CN=Tensorkeep authority" \
  -addext keyUsage=critical,keyCertSign
openssl req -x509 -key server.key -out server.pem -days 825 -subj /CN=tensorkeep \
  -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth \
  -addext "subjectAltName=$names"

token=hf_tk$(openssl rand -hex 32)
echo "$token" >admin.token
printf %s "$token" | sha256sum | cut -c1-64 >admin.sha256
echo "TENSORKEEP_SERVER_ADMIN_TOKEN_SHA256=$(<admin.sha256)" >server.env

host=$1
if [[ $host == *:* ]]; then host=[$host]; fi
cat >client.toml <<END
server = "$host:7470"
tls-ca = "ca.pem"
token-file = "admin.token"
END

# For the PostgreSQL and the object store that deploy/compose/cluster.yaml starts.
password=$(openssl rand -hex 24)
printf '%s=%s\n' PGPASSWORD "$password" POSTGRES_PASSWORD "$password" >postgres.env
printf '%s=%s\n' AWS_ACCESS_KEY_ID tensorkeep AWS_SECRET_ACCESS_KEY "$(openssl rand -hex 24)" >s3.env

echo "To be the administrator: export TENSORKEEP_CONFIG=$PWD/client.toml"
