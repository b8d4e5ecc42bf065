"""The only code that touches Ray: connect to a cluster, and spread jobs over its workers."""
