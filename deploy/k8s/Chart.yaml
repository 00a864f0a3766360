apiVersion: v2
name: skyfleet
description: Run AI workloads on the compute you have, from SkyPilot's task files
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
