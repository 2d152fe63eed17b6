# `rootnode-admin add-host` registers hosts in the database, so this list may stay empty.
hosts: []
