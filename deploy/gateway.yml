# The gateway alone, on the upstream that .env or config.yaml names. To use it, put this line in the checkout's .env:
#   COMPOSE_FILE=deploy/gateway.yml
# It repeats the gateway of docker-compose.yml, as extending that file would demand its database password.
name: muster-gateway

services:
  gateway:
    build: {context: .., target: gateway}
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    extra_hosts: ["host.docker.internal:host-gateway"]
    ports: ["${GATEWAY_ADDRESS:-127.0.0.1:8000}:8000"]
    volumes:
      - {type: bind, source: ../config.yaml, target: /config/config.yaml, read_only: true, bind: {create_host_path: false}}
      - {type: bind, source: ../skills, target: /config/skills, read_only: true, bind: {create_host_path: false}}
      - gateway-data:/data
    env_file: [{path: ../.env, required: false}]
    environment:
      MUSTER_CONFIG: /config/config.yaml
      MUSTER_DATA_DIR: /data
      POSTGRES_PASSWORD: ""
      HOST: ""
      PORT: ""
      CONFIG: ""
    stop_grace_period: ${GATEWAY_STOP_SECONDS:-45}s

volumes:
  gateway-data:
