#!/bin/sh
# Write a made-up observation every two seconds, and announce it.
set -eu
trap 'exit 0' TERM INT

while true; do
    file=data/obs/$(date -u +%Y%m%d/%H%M%S).csv
    mkdir -p "$(dirname "$file")"
    printf 'time,temperature\n%s,%s\n' "$(date -u +%FT%TZ)" "$(shuf -i 0-30 -n 1)" >"$file"
    pump post settings.toml "$file"
    sleep 2
done
