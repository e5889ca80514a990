package ignition

import "strconv"

// Etcd configures the servers' embedded etcd.
type Etcd struct {
	ExposeMetrics bool       `json:"exposeMetrics"`
	BackupConfig  EtcdBackup `json:"backupConfig"`
	CustomConfig  Component  `json:"customConfig"`
}

// EtcdBackup says when and where RKE2 saves snapshots.
type EtcdBackup struct {
	DisableAutomaticSnapshots *bool  `json:"disableAutomaticSnapshots"`
	Directory                 string `json:"directory"`
	Retention                 string `json:"retention"`
	ScheduleCron              string `json:"scheduleCron"`
	SnapshotName              string `json:"snapshotName"`
	S3                        *S3    `json:"s3"`
}

// S3 is an object store for snapshots.
type S3 struct {
	Endpoint string `json:"endpoint"`
	Bucket   string `json:"bucket"`
	Region   string `json:"region"`
	Folder   string `json:"folder"`
	// EnforceSSLVerify is true unless it is set.
	EnforceSSLVerify *bool `json:"enforceSslVerify"`
	// EndpointCASecret holds ca.pem.
	EndpointCASecret Reference `json:"endpointCAsecret"`
	// S3CredentialSecret holds aws_access_key_id and aws_secret_access_key.
	S3CredentialSecret Reference `json:"s3CredentialSecret"`
}

func (d *draft) etcd(e Etcd) {
	backup := e.BackupConfig
	d.component("etcd", e.CustomConfig)
	d.setFlag("etcd-expose-metrics", e.ExposeMetrics)
	d.set("etcd-snapshot-dir", backup.Directory)
	d.set("etcd-snapshot-name", backup.SnapshotName)
	d.set("etcd-snapshot-retention", backup.Retention)
	d.set("etcd-snapshot-schedule-cron", backup.ScheduleCron)
	if disable := backup.DisableAutomaticSnapshots; disable != nil {
		d.put("etcd-disable-snapshots", literal(strconv.FormatBool(*disable)))
	}
	if backup.S3 != nil {
		d.s3(*backup.S3)
	}
}

func (d *draft) s3(s S3) {
	const field = "serverConfig.etcd.backupConfig.s3"
	d.setFlag("etcd-s3", true)
	d.set("etcd-s3-endpoint", s.Endpoint)
	d.set("etcd-s3-bucket", s.Bucket)
	d.set("etcd-s3-region", s.Region)
	d.set("etcd-s3-folder", s.Folder)
	if s.EnforceSSLVerify != nil {
		d.setFlag("etcd-s3-skip-ssl-verify", !*s.EnforceSSLVerify)
	} else {
		d.warnf("%s.enforceSslVerify: not set, so the endpoint's certificate is verified; the provider would not verify it", field)
	}
	credentials := d.object(field+".s3CredentialSecret", secret, s.S3CredentialSecret)
	d.setFrom("etcd-s3-access-key", credentials, "aws_access_key_id")
	d.setFrom("etcd-s3-secret-key", credentials, "aws_secret_access_key")
	d.attach("etcd-s3-endpoint-ca", "etcd-s3-ca.crt", 0o640, d.object(field+".endpointCAsecret", secret, s.EndpointCASecret), "ca.pem")
}

// datastore configures a database in place of etcd.
func (d *draft) datastore(s source) {
	d.setFrom("datastore-endpoint", s, "endpoint")
	if s.has("ca.pem") {
		d.attach("datastore-cafile", "datastore-ca.crt", 0o640, s, "ca.pem")
	}
	if s.has("cert.pem") {
		d.attach("datastore-certfile", "datastore-cert.crt", 0o640, s, "cert.pem")
		d.attach("datastore-keyfile", "datastore-key.crt", 0o640, s, "key.pem")
	}
}
