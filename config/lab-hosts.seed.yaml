# Written to the lab_hosts table each time platform-server starts. Hosts that are only in the
# table stay. Relative paths start at this file's directory.
hosts:
  - lab_host_id: labhost-01
    display_name: Lab host 1
    endpoint: https://127.0.0.1:7443
    tls_ca_path: ../pki/ca.crt
    tls_cert_path: ../pki/controller.crt
    tls_key_path: ../pki/controller.key
