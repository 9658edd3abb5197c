# A cluster of three nodes on one machine. docs/deployment.md has the commands that create the secrets and form it.

name: hutchmq

x-node: &node
  image: hutchmq
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 2m
  # memory_limit is 40% of this.
  mem_limit: 1g
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [cluster-secret, admin-password]

x-environment: &environment
  HUTCHMQ_CLUSTER_LISTEN: 0.0.0.0:8087
  HUTCHMQ_CLUSTER_PEERS: mq1:8087,mq2:8087,mq3:8087
  HUTCHMQ_CLUSTER_SECRET_FILE: /run/secrets/cluster-secret
  HUTCHMQ_FIRST_USER: admin
  HUTCHMQ_FIRST_PASSWORD_FILE: /run/secrets/admin-password

services:
  mq1:
    <<: *node
    environment:
      <<: *environment
      HUTCHMQ_CLUSTER_ADVERTISE: mq1:8087
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:8085:8085", "127.0.0.1:15672:15672"]
    volumes: ["mq1:/var/lib/hutchmq"]
  mq2:
    <<: *node
    environment:
      <<: *environment
      HUTCHMQ_CLUSTER_ADVERTISE: mq2:8087
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:8185:8085", "127.0.0.1:15673:15672"]
    volumes: ["mq2:/var/lib/hutchmq"]
  mq3:
    <<: *node
    environment:
      <<: *environment
      HUTCHMQ_CLUSTER_ADVERTISE: mq3:8087
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:8285:8085", "127.0.0.1:15674:15672"]
    volumes: ["mq3:/var/lib/hutchmq"]

volumes:
  mq1:
  mq2:
  mq3:

secrets:
  cluster-secret:
    file: secrets/cluster-secret
  admin-password:
    file: secrets/admin-password
