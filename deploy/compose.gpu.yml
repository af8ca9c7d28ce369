# Gives the server one NVIDIA GPU. The host needs the NVIDIA Container Toolkit.
services:
  server:
    build:
      args: { DEVICE: cuda }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
