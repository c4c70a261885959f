#!/usr/bin/env bash
# Installs Mesa's software Vulkan driver if the given `cubeops` command finds no device.
set -euo pipefail

"$1" devices --device auto >/dev/null 2>&1 || "$(dirname "$0")/apt-install.sh" mesa-vulkan-drivers libvulkan1
