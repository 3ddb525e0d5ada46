# Workers and routers. docs/deploying.md says what the variable nomad/jobs/berm must hold.

variable "workers" {
  default = 3
}

variable "routers" {
  default = 2
}

variable "berm" {
  description = "The program, on every client"
  default     = "/usr/bin/berm"
}

variable "user" {
  description = "An ordinary account on every client; empty for that of an agent which is not root"
  default     = "berm"
}

variable "tier" {
  default = "gvisor"
}

variable "store" {
  description = "https://HOST/BUCKET, or empty for none; then a drained worker's sandboxes are lost"
  default     = ""
}

variable "domain" {
  default = "localhost"
}

variable "worker_cpu" {
  description = "MHz for a worker with all of its sandboxes"
  default     = 8000
}

variable "worker_memory" {
  description = "MiB for the same"
  default     = 16384
}

variable "drain" {
  description = "How long a worker has to store its sandboxes; at most the client's max_kill_timeout"
  default     = "5m"
}

job "berm" {
  update {
    max_parallel     = 1
    min_healthy_time = "2s"
    auto_revert      = true
  }

  group "worker" {
    count = var.workers

    spread {
      attribute = "${node.unique.id}"
    }

    migrate {
      max_parallel = 1
    }

    network {
      port "cluster" {}
    }

    service {
      name     = "berm-worker"
      provider = "nomad"
      port     = "cluster"

      check {
        type     = "http"
        path     = "/health"
        interval = "2s"
        timeout  = "2s"
      }
    }

    task "worker" {
      # berm makes its own namespaces, which the other drivers' isolation forbids.
      driver       = "raw_exec"
      user         = var.user
      kill_signal  = "SIGTERM"
      kill_timeout = var.drain

      config {
        command = var.berm
        args = concat([
          "serve", "--listen", "${NOMAD_ADDR_cluster}", "--tier", var.tier, "--domain", var.domain,
          "--cluster-key", "${NOMAD_SECRETS_DIR}/cluster.key", "--keys", "${NOMAD_SECRETS_DIR}/keys.yaml",
          "--drain", "5s",
        ], var.store == "" ? [] : ["--store", var.store])
      }

      # It outlives a restart of the task, and so do the sandboxes' files.
      env {
        HOME = "${NOMAD_ALLOC_DIR}/data"
      }

      template {
        data        = "{{ with nomadVar \"nomad/jobs/berm\" }}{{ .cluster_key }}{{ end }}"
        destination = "secrets/cluster.key"
      }

      template {
        data        = "{{ with nomadVar \"nomad/jobs/berm\" }}{{ .keys }}{{ end }}"
        destination = "secrets/keys.yaml"
        change_mode = "noop"
      }

      # The store's credentials, and the variables that the keys' policies take secrets from.
      template {
        data        = "{{ with nomadVar \"nomad/jobs/berm\" }}{{ .env }}{{ end }}"
        destination = "secrets/env"
        env         = true
      }

      resources {
        cpu    = var.worker_cpu
        memory = var.worker_memory
      }
    }
  }

  group "router" {
    count = var.routers

    spread {
      attribute = "${node.unique.id}"
    }

    network {
      port "http" {}
    }

    service {
      name     = "berm"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/health"
        interval = "2s"
        timeout  = "2s"
      }
    }

    task "router" {
      driver       = "raw_exec"
      user         = var.user
      kill_signal  = "SIGTERM"
      kill_timeout = "30s"

      # --plain is for a load balancer that speaks TLS. Without one, give --certificate instead.
      config {
        command = var.berm
        args = [
          "serve", "--router", "--workers", "nomad:berm-worker", "--listen", "${NOMAD_ADDR_http}",
          "--plain", "--domain", var.domain, "--drain", "25s",
          "--cluster-key", "${NOMAD_SECRETS_DIR}/cluster.key", "--keys", "${NOMAD_SECRETS_DIR}/keys.yaml",
        ]
      }

      # This sets NOMAD_TOKEN, with which the task's own socket answers.
      identity {
        env = true
      }

      env {
        HOME       = "${NOMAD_TASK_DIR}"
        NOMAD_ADDR = "unix://${NOMAD_SECRETS_DIR}/api.sock"
      }

      template {
        data        = "{{ with nomadVar \"nomad/jobs/berm\" }}{{ .cluster_key }}{{ end }}"
        destination = "secrets/cluster.key"
      }

      template {
        data        = "{{ with nomadVar \"nomad/jobs/berm\" }}{{ .keys }}{{ end }}"
        destination = "secrets/keys.yaml"
        change_mode = "noop"
      }

      resources {
        cpu    = 500
        memory = 512
      }
    }
  }
}
