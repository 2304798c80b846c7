apiVersion: v2
name: gpu-janitor
description: Finds and reclaims the GPU memory that dead jobs leave behind
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
