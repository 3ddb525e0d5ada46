# One agent that is both server and client, for `make cluster-demo`. It looks for nothing outside.

bind_addr                   = "127.0.0.1"
disable_update_check        = true
disable_anonymous_signature = true

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

server {
  enabled          = true
  bootstrap_expect = 1
}

client {
  enabled           = true
  servers           = ["127.0.0.1"]
  network_interface = "lo"
  max_kill_timeout  = "5m"

  # Nothing is reserved here, so the job is placed on however small a machine.
  cpu_total_compute = 100000
  memory_total_mb   = 100000

  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}
