#!/bin/sh
# Installs each named tool (postgres, chromium, helm, java, spark) unless it is there already.
# Helm and Spark go under .tools.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.tools

has() { command -v "$1" >/dev/null 2>&1; }
fail() { echo "$0: $*" >&2; exit 1; }

apt_install() {
    [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

has_postgres() {
    has initdb && return
    for folder in "${LAKEMILL_POSTGRES_BIN:-}" /usr/lib/postgresql/*/bin /usr/pgsql-*/bin \
        /opt/homebrew/opt/postgresql*/bin /usr/local/opt/postgresql*/bin; do
        [ -x "$folder/initdb" ] && return
    done
    return 1
}

install_postgres() {
    if has apt-get; then apt_install postgresql
    elif has brew; then brew install postgresql@17
    else fail "install the Postgres server, so that initdb is on the PATH"
    fi
}

has_chromium() { has chromium || has chromium-browser || has google-chrome; }

install_chromium() {
    if has apt-get; then apt_install chromium
    elif has brew; then brew install --cask chromium
    else fail "install Chromium, so that chromium is on the PATH"
    fi
}

has_helm() { has helm || "$tools/bin/helm" version >/dev/null 2>&1; }

install_helm() {
    if has brew; then
        brew install helm
        return
    fi
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        fail "install Helm, so that helm is on the PATH, or micromamba, which this script then gets it with"
    fetch() { rm -rf "$tools/helm"; "$conda" create -q -y -p "$tools/helm" --override-channels -c conda-forge "$@"; }
    emulator=
    if ! fetch kubernetes-helm >/dev/null 2>&1; then
        # Where the channel has no build for this machine, the x86-64 one runs under emulation: it is a static program.
        (export CONDA_SUBDIR=linux-64 && fetch --no-deps kubernetes-helm >/dev/null)
        if [ "$(uname -m)" != x86_64 ]; then
            emulator=qemu-x86_64-static
            has $emulator || apt_install qemu-user-static
        fi
    fi
    mkdir -p "$tools/bin"
    printf '#!/bin/sh\nexec %s "$(dirname "$0")/../helm/bin/helm" "$@"\n' "$emulator" >"$tools/bin/helm"
    chmod +x "$tools/bin/helm"
}

has_java() { java -version 2>&1 | grep -Eq 'version "(17|21|25)[."]'; }

install_java() {
    if has apt-get; then apt_install openjdk-17-jre-headless || apt_install openjdk-21-jre-headless
    else fail "install Java 17 or 21, so that java is on the PATH"
    fi
}

# The server's release is that of the client in the lock.
spark_version=$(sed -n 's/^pyspark-client==\([0-9.]*\).*/\1/p' requirements.lock)

has_spark() { [ -d "$tools/spark/pyspark-$spark_version.dist-info" ]; }

install_spark() {
    rm -rf "$tools/spark" "$tools/spark.partial"
    .venv/bin/uv pip install --quiet --python .venv/bin/python --no-deps --target "$tools/spark.partial" \
        "pyspark==$spark_version"
    mv "$tools/spark.partial" "$tools/spark"
}

for tool in "$@"; do
    case $tool in
        postgres | chromium | helm | java | spark) ;;
        *) fail "unknown tool '$tool': name postgres, chromium, helm, java or spark" ;;
    esac
    if ! "has_$tool"; then
        echo "Installing $tool..." >&2
        "install_$tool"
        "has_$tool" || fail "$tool is still missing after its installation"
    fi
done
