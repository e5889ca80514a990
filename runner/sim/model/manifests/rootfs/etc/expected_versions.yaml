multus: v3.9.3
kubevirt: v1.6.0
cdi: v1.57.1
longhorn: v1.9.1
