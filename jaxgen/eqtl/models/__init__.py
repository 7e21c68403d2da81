"""The eQTL tests of one gene: arrays in, arrays out."""
