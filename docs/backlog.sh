#!/usr/bin/env bash
# Draws the README's chart: the "jitter" and "policy" rows of the simulator's own picture.
# It needs `seawall` on the path.
set -euo pipefail
cd "$(dirname "$0")/.."
page=$(mktemp)
trap 'rm "$page"' EXIT

seawall simulate backlog --html "$page"
# The legend is 30 pixels high and each row 160, and these are the fourth and fifth rows.
sed -n '/<svg/,/<\/svg>/p' "$page" |
    sed -e 's|.*<svg [^>]*>|<svg width="1100" height="320" viewBox="0 510 1100 320" xmlns="http://www.w3.org/2000/svg">|' \
        -e 's|</svg>.*|</svg>|' >docs/backlog.svg
