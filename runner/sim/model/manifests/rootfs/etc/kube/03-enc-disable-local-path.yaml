disable: local-storage
