# The gateway, a LangGraph server (Aegra) and its PostgreSQL: docker compose up --build --wait
# It needs POSTGRES_PASSWORD in .env. docs/guides/deployment.md has the steps, and deploy/gateway.yml runs the gateway alone.

# The gateway and the graph read the same config: one for its agents and callers, the other for its models and skills.
x-muster: &muster
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  extra_hosts: ["host.docker.internal:host-gateway"]
  # Whole, as config.yaml may name any variable.
  env_file: [{path: .env, required: false}]

x-config: &config {type: bind, source: ./config.yaml, target: /config/config.yaml, read_only: true, bind: {create_host_path: false}}
x-skills: &skills {type: bind, source: ./skills, target: /config/skills, read_only: true, bind: {create_host_path: false}}

services:
  gateway:
    <<: *muster
    build: {context: ., target: gateway}
    ports: ["${GATEWAY_ADDRESS:-127.0.0.1:8000}:8000"]
    volumes: [*config, *skills, "gateway-data:/data"]
    environment: &gateway-variables
      # These beat .env, which may also serve a Muster that runs outside Docker.
      MUSTER_CONFIG: /config/config.yaml
      MUSTER_DATA_DIR: /data
      MUSTER_UPSTREAM__KIND: langgraph
      MUSTER_UPSTREAM__URL: http://aegra:2026
      POSTGRES_PASSWORD: ""
      HOST: ""
      PORT: ""
      CONFIG: ""
    # limits.shutdown_grace_seconds, and time to deliver the last notices. Docker's own 10 s would kill turns.
    stop_grace_period: &grace ${GATEWAY_STOP_SECONDS:-45}s
    # So it also stops first, and its turns can still finish upstream.
    depends_on:
      aegra: {condition: service_healthy}

  # It asks for no login, so never publish its port.
  aegra:
    <<: *muster
    build: {context: ., target: aegra}
    networks: [default, database]
    volumes: [*config, *skills]
    environment:
      MUSTER_CONFIG: /config/config.yaml
      # The password stays out of the URL, where such characters as @, / and % would need escaping.
      DATABASE_URL: postgresql://aegra@postgres:5432/aegra
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?add one to .env, such as the output of `openssl rand -hex 24`}
    depends_on:
      postgres: {condition: service_healthy}

  postgres: &postgres
    image: postgres:17
    restart: unless-stopped
    networks: [database]
    volumes: ["postgres-data:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: aegra
      POSTGRES_DB: aegra
      POSTGRES_PASSWORD: *password
    healthcheck: &postgres-check
      # Over TCP: while the image sets up a new database, a temporary server answers on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, aegra]
      interval: 5s
      start_period: 60s

  # In place of `gateway`, two replicas behind nginx: docker compose --profile replicas up --build --wait nginx
  nginx:
    profiles: [replicas]
    image: nginxinc/nginx-unprivileged:1.28
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    ports: ["${REPLICAS_ADDRESS:-127.0.0.1:8080}:8080"]
    volumes:
      - {type: bind, source: ./deploy/replicas.conf, target: /etc/nginx/conf.d/default.conf, read_only: true}
    stop_grace_period: *grace
    # It looks their addresses up once, so it restarts whenever Compose replaces one.
    depends_on:
      replica-1: {condition: service_healthy, restart: true}
      replica-2: {condition: service_healthy, restart: true}

  replica-1: &replica
    <<: *muster
    profiles: [replicas]
    build: {context: ., target: gateway}
    networks: [default, replicas-database]
    # One data folder, and so one encryption key.
    volumes: [*config, *skills, "replicas-data:/data"]
    environment:
      <<: *gateway-variables
      MUSTER_DATABASE_URL: postgresql://muster@replicas-postgres:5432/muster
      PGPASSWORD: *password
      # Docker's networks. Their ports are not published, so from outside only nginx reaches them.
      MUSTER_TRUSTED_PROXIES: '["172.16.0.0/12", "192.168.0.0/16"]'
    stop_grace_period: *grace
    depends_on:
      aegra: {condition: service_healthy}
      replicas-postgres: {condition: service_healthy}

  replica-2: *replica

  replicas-postgres:
    <<: *postgres
    profiles: [replicas]
    networks: [replicas-database]
    volumes: ["replicas-postgres-data:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: muster
      POSTGRES_DB: muster
      POSTGRES_PASSWORD: *password
    healthcheck:
      <<: *postgres-check
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, muster]

networks:
  database: {internal: true}
  replicas-database: {internal: true}

volumes:
  gateway-data:
  postgres-data:
  replicas-data:
  replicas-postgres-data:
