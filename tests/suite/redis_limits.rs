//! A Redis that allows less than all: ACLs, clusters and managed services.
