"""The tests of total counts and reads by haplotype together."""
