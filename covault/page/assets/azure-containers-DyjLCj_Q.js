import{B,C,Ct as l,D,E,F,I,L,M,N,O,R,U,V,W,bt as h,ct as g,dt as _,et as v,ht as y,j,k,lt as S,mt as a,nt as w,rt as T,tt as i,wt as P,yt as u,z}from"./index-Cuz7FiP6.js";import{K,L as b,j as c}from"./partitions-B9m7m-5s.js";import{n,r,t}from"./cose-OKH_q58Z.js";var o=`package policy

api_version := "0.10.0"
framework_version := "0.2.3"

# charter $charter
layers := [$layers]

fragments := []

any_name := {"pattern": "", "strategy": "any"}

confined := {
	"allow_elevated": false,
	"allow_stdio_access": false,
	"capabilities": null,
	"exec_processes": [],
	"no_new_privileges": false,
	"seccomp_profile_sha256": "",
	"signals": [],
	"user": {"group_idnames": [any_name], "umask": "0022", "user_idname": any_name},
	"working_dir": "/",
}

party := object.union(confined, {
	"command": ["/init"],
	"env_rules": [
		{"pattern": "COVAULT_MEASURED=1", "required": true, "strategy": "string"},
		{"pattern": "COVAULT_PLATFORM=azure-aci", "required": true, "strategy": "string"},
		{"pattern": "^COVAULT_DEPLOYMENT=[A-Za-z0-9+/=]*$$", "required": false, "strategy": "re2"},
	],
	"layers": layers,
	"mounts": [{
		"destination": "/etc/resolv.conf",
		"options": ["rbind", "rshared", "rw"],
		"source": "sandbox:///tmp/atlas/resolvconf/.+",
		"type": "bind",
	}],
})

pause := object.union(confined, {
	"command": ["/pause"],
	"env_rules": [{
		"pattern": "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
		"required": true,
		"strategy": "string",
	}],
	"layers": ["16b514057a06ad665f92c02863aca074fd5976c755d26bff16365299169e8415"],
	"mounts": [],
})

containers := [party, pause]

allow_capability_dropping := true
allow_dump_stacks := false
allow_environment_variable_dropping := true
allow_properties_access := true
allow_runtime_logging := false
allow_unencrypted_scratch := false

create_container := data.framework.create_container
get_properties := data.framework.get_properties
mount_device := data.framework.mount_device
mount_overlay := data.framework.mount_overlay
scratch_mount := data.framework.scratch_mount
scratch_unmount := data.framework.scratch_unmount
shutdown_container := data.framework.shutdown_container
signal_container_process := data.framework.signal_container_process
unmount_device := data.framework.unmount_device
unmount_overlay := data.framework.unmount_overlay

dump_stacks := {"allowed": false}
exec_external := {"allowed": false, "allow_stdio_access": false, "env_list": null}
exec_in_container := {"allowed": false, "env_list": null}
load_fragment := {"allowed": false, "add_module": false}
plan9_mount := {"allowed": false}
plan9_unmount := {"allowed": false}
runtime_logging := {"allowed": false}

reason := {"errors": data.framework.errors}
`,s=`ContainerPlat-AMD-UVM`,d=`1.3.6.1.4.1.311.76.59.1.2`,x={label:-38,scheme:{name:`RSA-PSS`,hash:`SHA-384`,saltLength:48}},[e,p,H]=[1,15,33],f=g(P(),P()),m=y(w(t),_(2),S(4)),G=l([R,y(u(),T(),h())]),A=a({"x-ms-sevsnpvm-guestsvn":G,"x-ms-sevsnpvm-launchmeasurement":z(48)});async function q(C,l){let{header:F,payload:I,signature:L,signed:N}=r(C),R=B(f,n(F,!0));if(R.get(e)!==x.label)throw Error(`it is not signed with PS384`);let[U,...h]=B(m,R.get(H),()=>Error(`it does not have 2 to 4 certificates`)).map(j),g=(h.at(-1)??U).der,_=M(l,g,`azure-aci`);for(let[B,C]of h.entries()){if(!await O(h[B-1]??U,C))throw Error(`one of its signatures is wrong`);if(!D(C))throw Error(`a certificate was issued by one that may issue none`)}if(!E(U).includes(d))throw Error(`its key is not one that signs utility VMs`);if(!await k(U.key,x.scheme,L,N))throw Error(`one of its signatures is wrong`);let{issuer:y,feed:S,svn:a,launchDigest:w}=function(C,l){if(C.has(p)){let D=B(f,C.get(p));return{issuer:D.get(1),feed:D.get(2),svn:B(G,D.get(`svn`)),launchDigest:l}}let D=B(A,JSON.parse(W(l)));return{issuer:C.get(`iss`),feed:C.get(`feed`),svn:D[`x-ms-sevsnpvm-guestsvn`],launchDigest:D[`x-ms-sevsnpvm-launchmeasurement`]}}(R,I);if(y!==`did:x509:0:sha256:${V(v(g)).replaceAll(`+`,`-`).replaceAll(`/`,`_`).replaceAll(`=`,``)}::eku:${d}`||S!==s)throw Error(`it is not of the feed ${s}, by that feed's issuer`);return{launchDigest:w,svn:a,simulated:_}}var J=/\n# charter ([0-9a-f]{64})\nlayers := \[("[0-9a-f]{64}"(?:, "[0-9a-f]{64}"){0,63})\]\n/;async function Y(B,l,D){let E=await C(B,{...l,vmpl:0},D),M=await L(`forged`,`the utility VM's endorsement does not verify`,()=>q(F(B,`endorsement`),l));E.image!==`sev-snp:${c(M.launchDigest)}`&&I(`forged`,`Microsoft's endorsement is of another utility VM than the one in the report`),M.svn<N(l)&&I(`outdated`,`the utility VM is out of date: its SVN is ${M.svn}, and \`minimum_uvm_svn\` is ${N(l)}`);let O=F(B,`policy`);U(v(O),E.launched)||I(`forged`,`the container policy is not the one that the utility VM enforces`);let[,R,V]=J.exec(new TextDecoder().decode(O))??[];return R&&V&&U(O,X(V,R))||I(`exposed`,`the container policy is not CoVault's, so it may let the operator run commands or other images`),{...E,image:`azure-aci:${c(i(X(V,`0`.repeat(64))))}`,launched:b(R),simulated:E.simulated||M.simulated,details:{...E.details,layers:V.replace(/[",]/g,``),"utility VM's SVN":String(M.svn)}}}function X(B,C){let l={layers:B,charter:C,$:`$`};return K(o.replace(/\$(layers|charter|\$)/g,(B,C)=>String(l[C])))}export{Y as verify};