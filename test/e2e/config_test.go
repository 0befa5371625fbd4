package e2e

import (
	"strings"
	"testing"

	"virtlet-agent/test/lab"
)

const configPath = "/var/lib/virtlet/config.sh"

// configValue sources the file as Virtlet's containers do.
func configValue(n *lab.Shell, variable string) string {
	return n.Run("bash", "-ec", ". "+configPath+`; printf %s "$`+variable+`"`).Stdout
}

func wantConfig(t *testing.T, n *lab.Shell, want map[string]string) {
	t.Helper()
	for variable, value := range want {
		if got := configValue(n, variable); got != value {
			t.Errorf("%s is %q, not %q", variable, got, value)
		}
	}
}

func TestConfigKeepsValuesAsTextAndWarnsOfFalse(t *testing.T) {
	t.Parallel()
	n := patientNode(t)
	const hostile = "it's \"$(touch /tmp/ran)\" `touch /tmp/ran`\nsecond line \\ *"
	report := n.Env("VIRTLET_CPU_MODEL="+hostile, "VIRTLET_DISABLE_KVM=false", "VIRTLET_RAW_DEVICES=").Agent("prepare")
	report.WantCode(t, 0)
	report.Want(t, "config.file", lab.Warn, "FalseMeansTrue", `VIRTLET_DISABLE_KVM="false"`)
	report.Want(t, "kvm.device", lab.Skip, "")
	wantConfig(t, n.Shell, map[string]string{"VIRTLET_CPU_MODEL": hostile, "VIRTLET_DISABLE_KVM": "1", "VIRTLET_RAW_DEVICES": ""})
	if n.Exists("/tmp/ran") {
		t.Error("a value was run")
	}

	n.Env("VIRTLET_DISABLE_KVM=").Agent("prepare", "--only", "config").Want(t, "config.file", lab.OK, "")
	wantConfig(t, n.Shell, map[string]string{"VIRTLET_CPU_MODEL": hostile, "VIRTLET_DISABLE_KVM": ""})

	n.WriteFile(configPath, "export VIRTLET_DISABLE_KVM=1\nexport VIRTLET_CPU_MODEL=$(touch /tmp/ran)\n")
	checked := n.Agent("check", "--only", "config,kvm")
	checked.Want(t, "config.file", lab.Warn, "ConfigNotPlain", "line 2")
	checked.Want(t, "kvm.device", lab.Skip, "")
	if n.Exists("/tmp/ran") {
		t.Error("check ran the file")
	}
}

const configMappingCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: virtletconfigmappings.virtlet.k8s}
spec:
  group: virtlet.k8s
  scope: Namespaced
  names: {kind: VirtletConfigMapping, plural: virtletconfigmappings}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

func configMapping(namespace, name, spec string) string {
	return "---\napiVersion: virtlet.k8s/v1\nkind: VirtletConfigMapping\nmetadata: {namespace: " + namespace + ", name: " + name + "}\nspec: " + spec + "\n"
}

func TestConfigFollowsMappingsAndOutlivesTheAPI(t *testing.T) {
	t.Parallel()
	n := patientNode(t)
	api := n.StartAPI()
	api.CreateNode("n1", "rack=a")
	prepare := func(kubeconfig string, variables ...string) lab.Report {
		report := n.Env(append(variables, "KUBECONFIG="+kubeconfig, "KUBE_NODE_NAME=n1")...).Agent("prepare", "--only", "config")
		report.WantCode(t, 0)
		return report
	}

	n.WriteFile(configPath, "export VIRTLET_LOGLEVEL=9\n")
	prepare(lab.AdminKubeconfig).Want(t, "config.file", lab.OK, "")
	wantConfig(t, n.Shell, map[string]string{"VIRTLET_LOGLEVEL": "1"}) // no CRD means no mappings

	api.Apply(configMappingCRD)
	api.Kubectl("wait", "--for=condition=Established", "crd/virtletconfigmappings.virtlet.k8s")
	api.Apply(strings.Join([]string{
		configMapping("kube-system", "z-all", "{config: {logLevel: 2, streamPort: 2, calicoSubnetSize: 2, enableRegexpImageTranslation: false}}"),
		configMapping("kube-system", "a-rack", "{nodeSelector: {rack: a}, priority: 5, config: {logLevel: 5, streamPort: 5}}"),
		configMapping("kube-system", "m-name", `{nodeName: n1, priority: 1, config: {logLevel: 3, enableSriov: true, rawDevices: "sd*,$(x)"}}`),
		configMapping("kube-system", "other-node", "{nodeName: n2, priority: 9, config: {logLevel: 9}}"),
		configMapping("kube-system", "other-rack", "{nodeName: n1, nodeSelector: {rack: b}, priority: 9, config: {logLevel: 9}}"),
		configMapping("default", "other-namespace", "{priority: 9, config: {logLevel: 9}}"),
	}, ""))
	prepare(lab.AdminKubeconfig, "VIRTLET_STREAM_PORT=7").Want(t, "config.file", lab.OK, "")
	mapped := map[string]string{
		"VIRTLET_LOGLEVEL": "5", "VIRTLET_STREAM_PORT": "7", "VIRTLET_CALICO_SUBNET": "2", "IMAGE_REGEXP_TRANSLATION": "",
		"VIRTLET_SRIOV_SUPPORT": "1", "VIRTLET_RAW_DEVICES": "sd*,$(x)", "VIRTLET_DOWNLOAD_PROTOCOL": "https",
	}
	wantConfig(t, n.Shell, mapped)

	api.Apply(configMapping("kube-system", "typo", `{config: {disabledKVM: true, logLevel: high}}`))
	prepare(lab.AdminKubeconfig, "VIRTLET_STREAM_PORT=7").Want(t, "config.file", lab.Warn, "SettingIgnored", "config.disabledKVM of VirtletConfigMapping typo", "config.logLevel")
	wantConfig(t, n.Shell, mapped)

	prepare(api.UserKubeconfig("nobody")).Want(t, "config.file", lab.Warn, "MappingsUnread", "cannot list", "virtletconfigmappings")
	wantConfig(t, n.Shell, mapped)

	api.Stop()
	mapped["VIRTLET_DOWNLOAD_PROTOCOL"] = "http"
	prepare(lab.AdminKubeconfig, "VIRTLET_DOWNLOAD_PROTOCOL=http").Want(t, "config.file", lab.Warn, "MappingsUnread", "connection refused")
	wantConfig(t, n.Shell, mapped)
}
